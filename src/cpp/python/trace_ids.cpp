#include "python/trace_ids.hpp"

#include <pybind11/pybind11.h>

#include "python/attributes.hpp"
#include "python/signal_handlers.hpp"

namespace aco::python {
namespace {

// Borrowed, or null. Through the dictionaries, because a module's __getattr__ could import.
PyObject* imported_member(const char* module_name, const char* name) {
  PyObject* const module = PyDict_GetItemString(open_telemetry.modules, module_name);
  return module && PyModule_Check(module) ? PyDict_GetItemString(PyModule_GetDict(module), name)
                                          : nullptr;
}

bool find_open_telemetry() {
  PyObject* const get_span = imported_member("opentelemetry.trace.propagation", "get_current_span");
  if (!get_span) {
    // One that is being imported goes on to import others, which changes the size again.
    open_telemetry.modules_seen = PyDict_GET_SIZE(open_telemetry.modules);
    return false;
  }
  open_telemetry.get_span = Py_NewRef(get_span);
  open_telemetry.modules_seen = -1;
  // These names are private. Without them every step makes the public call.
  PyObject* const runtime = imported_member("opentelemetry.context", "_RUNTIME_CONTEXT");
  PyObject* const variable =
      runtime ? PyObject_GetAttrString(runtime, "_current_context") : nullptr;
  if (variable && PyContextVar_CheckExact(variable)) open_telemetry.variable = variable;
  if (variable != open_telemetry.variable) Py_XDECREF(variable);
  return !PyErr_Occurred();
}

// Many libraries import OpenTelemetry for a program that never starts a span.
bool has_empty_context() {
  PyObject* context = nullptr;
  if (!open_telemetry.variable) return false;
  if (PyContextVar_Get(open_telemetry.variable, nullptr, &context) != 0) return true;
  const bool is_empty = !context || (PyDict_Check(context) && PyDict_GET_SIZE(context) == 0);
  Py_XDECREF(context);
  return is_empty;
}

// A new reference. Null for the id 0, which means that there is no span.
PyObject* id_in_hex(PyObject* span_context, PyObject* key, const char* format) {
  PyObject* const id = PyObject_GetAttr(span_context, key);
  PyObject* const text = id && PyLong_CheckExact(id) && PyObject_IsTrue(id)
                             ? PyObject_CallMethod(id, "__format__", "s", format)
                             : nullptr;
  Py_XDECREF(id);
  return text;
}

}  // namespace

void init_trace_ids() {
  open_telemetry.modules = Py_NewRef(PyImport_GetModuleDict());
  open_telemetry.keys[0] = PyUnicode_InternFromString("trace_id");
  open_telemetry.keys[1] = PyUnicode_InternFromString("span_id");
  if (PyErr_Occurred()) throw pybind11::error_already_set();
}

TraceIds::~TraceIds() {
  for (PyObject* text : texts_) Py_XDECREF(text);
}

bool TraceIds::read() {
  if ((open_telemetry.get_span || find_open_telemetry()) && !has_empty_context()) {
    PyObject* const span = PyObject_CallNoArgs(open_telemetry.get_span);
    PyObject* const ids = span ? PyObject_CallMethod(span, "get_span_context", nullptr) : nullptr;
    PyObject* const trace_id = ids ? id_in_hex(ids, open_telemetry.keys[0], "032x") : nullptr;
    // The members are set last: a thread that is in Python at exit is unwound without the GIL.
    texts_[1] = trace_id ? id_in_hex(ids, open_telemetry.keys[1], "016x") : nullptr;
    texts_[0] = trace_id;
    Py_XDECREF(ids);
    Py_XDECREF(span);
  }
  return !PyErr_Occurred() || clear_unless_interrupted();
}

void TraceIds::record(Node& step, int64_t time_ns) const noexcept {
  for (size_t index = 0; is_known() && index < std::size(texts_); ++index) {
    record_attribute(PyThreadState_Get(), step, time_ns, open_telemetry.keys[index], texts_[index],
                     IfSet::Keep);
  }
}

}  // namespace aco::python
