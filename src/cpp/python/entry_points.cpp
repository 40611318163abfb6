#include "python/entry_points.hpp"

#include <structmember.h>

#include <array>
#include <cmath>

#include "base/tcp.hpp"
#include "core/recorder/notes.hpp"
#include "python/attributes.hpp"
#include "python/handle_methods.hpp"
#include "python/handles.hpp"
#include "python/scopes.hpp"
#include "python/signal_handlers.hpp"
#include "python/types.hpp"

namespace py = pybind11;

namespace aco::python {
namespace {

struct EntryPoint {
  PyObject_HEAD
  vectorcallfunc call;
};

// An entry point's arguments, borrowed. Those not given, or given as None, are null.
struct Arguments {
  PyObject* name = nullptr;
  PyObject* second = nullptr;
  PyObject* stream = nullptr;
  bool has_attributes = false;
};

// What an entry point takes after its name.
struct Signature {
  const char* usage;
  std::string_view second;  // Empty for none.
  bool takes_stream, takes_attributes;

  // Where a keyword's value goes. Null for an attribute.
  PyObject** place_of(PyObject* keyword, Arguments& parsed) const noexcept {
    return is_word(keyword, "name")                      ? &parsed.name
           : !second.empty() && is_word(keyword, second) ? &parsed.second
           : takes_stream && is_word(keyword, "stream")  ? &parsed.stream
                                                         : nullptr;
  }
};

constexpr Signature kTrace = {"aco.trace() takes only name, items, stream= and attributes", "items",
                              true, true};
constexpr Signature kSpan = {"aco.span() takes only name and attributes", "", false, true};
constexpr Signature kBegin = {"aco.begin() takes only name, items, stream= and attributes", "items",
                              true, true};
constexpr Signature kRequest = {"begin_request() takes only name, age_ns and attributes", "age_ns",
                                false, true};
constexpr Signature kMark = {"aco.mark() takes only name", "", false, false};
constexpr Signature kCounter = {"aco.counter() takes only name and value", "value", false, false};

// False, with a TypeError, for arguments that the signature does not take.
[[gnu::always_inline]] inline bool parse(const Signature& signature, PyObject* const* args,
                                         size_t flags, PyObject* keywords, Arguments& parsed) {
  const Py_ssize_t positional = PyVectorcall_NARGS(flags);
  bool fits = positional <= (signature.second.empty() ? 1 : 2);
  if (positional > 0) parsed.name = args[0];
  if (positional > 1) parsed.second = args[1];
  for (Py_ssize_t index = 0; keywords && index < PyTuple_GET_SIZE(keywords); ++index) {
    PyObject** target = signature.place_of(PyTuple_GET_ITEM(keywords, index), parsed);
    fits = fits && (target ? !*target : signature.takes_attributes);
    if (target) *target = args[positional + index];
    parsed.has_attributes |= !target;
  }
  if (parsed.name == Py_None) parsed.name = nullptr;
  if (parsed.second == Py_None) parsed.second = nullptr;
  if (parsed.stream == Py_None) parsed.stream = nullptr;
  if (!fits) PyErr_SetString(PyExc_TypeError, signature.usage);
  return fits;
}

// Gives a new handle its stream and attributes. False if a signal handler raised meanwhile.
[[gnu::always_inline]] inline bool add_extras(PyObject* handle, const Signature& signature,
                                              Arguments& given, PyObject* const* args, size_t flags,
                                              PyObject* keywords) {
  if (given.stream) {
    GivenStream stream;
    if (!parse_stream(given.stream, stream)) return false;
    set_stream(handle, stream);
  }
  if (!given.has_attributes || globals.disabled) return true;
  PyObject* const* values = args + PyVectorcall_NARGS(flags);
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(keywords); ++index) {
    PyObject* key = PyTuple_GET_ITEM(keywords, index);
    if (!signature.place_of(key, given) && !add_attribute(handle, key, values[index])) return false;
  }
  return true;
}

// These three convert the host's values, and return false only if a signal handler raised
// meanwhile. A bad value may turn up only in production, and must not raise there.

bool as_name(PyObject* given, py::object& name) {
  if (!given || PyUnicode_CheckExact(given)) {
    name = py::reinterpret_borrow<py::object>(given);
    return true;
  }
  // A subclass, such as a member of an enum of strings, counts as its value.
  auto text = py::reinterpret_steal<py::object>(PyUnicode_Check(given) ? Py_NewRef(given)
                                                                       : PyObject_Str(given));
  PyObject* exact = text ? PyUnicode_FromObject(text.ptr()) : nullptr;
  if (!exact) {
    if (!clear_unless_interrupted()) return false;
    exact = PyUnicode_FromString("(unreadable name)");
  }
  name = py::reinterpret_steal<py::object>(exact);
  return true;
}

bool as_items(PyObject* given, int64_t& items) {
  items = given ? PyLong_AsLongLong(given) : kNull;
  if (!given || items >= 0) return true;
  items = kInvalidItems;
  return !PyErr_Occurred() || clear_unless_interrupted();
}

bool as_value(PyObject* given, double& value) {
  value = given ? PyFloat_AsDouble(given) : NAN;
  if (!PyErr_Occurred()) return true;
  value = NAN;
  return clear_unless_interrupted();
}

bool is_decorated(PyObject* first) {
  return first && !PyUnicode_Check(first) &&
         (PyCallable_Check(first) || Py_IS_TYPE(first, &PyClassMethod_Type));
}

template <bool kIsStep>
[[gnu::noinline]] PyObject* open_scope(PyObject* const* args, size_t flags, PyObject* keywords) {
  constexpr const Signature& signature = kIsStep ? kTrace : kSpan;
  Arguments given;
  if (!parse(signature, args, flags, keywords, given)) return nullptr;
  const bool bare = is_decorated(given.name);
  if (globals.disabled) return Py_NewRef(bare ? given.name : inert_scope);
  py::object name;
  int64_t items;
  if (!as_name(bare ? nullptr : given.name, name) || !as_items(given.second, items)) return nullptr;
  // A raw reference, since a thread that converts a value at exit is unwound without the GIL.
  PyObject* scope = make_scope<kIsStep>(name.ptr(), items);
  name = {};
  if (scope && !add_extras(scope, signature, given, args, flags, keywords)) Py_CLEAR(scope);
  if (scope && bare) Py_SETREF(scope, PyObject_CallOneArg(scope, given.name));
  return scope;
}

template <bool kIsStep>
[[gnu::hot]] PyObject* call_scope(PyObject*, PyObject* const* args, size_t flags,
                                  PyObject* keywords) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  const bool is_unnamed = kIsStep && count == 0;
  if (rarely(keywords) ||
      (!is_unnamed && (rarely(count != 1) || rarely(!PyUnicode_CheckExact(args[0]))))) {
    return open_scope<kIsStep>(args, flags, keywords);
  }
  if (rarely(globals.disabled)) return Py_NewRef(inert_scope);
  return make_scope<kIsStep>(is_unnamed ? nullptr : args[0], kNull);
}

template <bool kIsRequest>
PyObject* call_begin(PyObject*, PyObject* const* args, size_t flags, PyObject* keywords) {
  constexpr const Signature& signature = kIsRequest ? kRequest : kBegin;
  Arguments given;
  py::object name;
  int64_t number;  // The items, or a request's age.
  if (!parse(signature, args, flags, keywords, given) || !as_name(given.name, name) ||
      !as_items(given.second, number)) {
    return nullptr;
  }
  PyObject* step = make_step(name.ptr(), kIsRequest ? kNull : number);
  name = {};
  const auto age_ns = kIsRequest ? std::optional(std::max<int64_t>(number, 0)) : std::nullopt;
  const bool has_begun =
      step && add_extras(step, signature, given, args, flags, keywords) && begin_step(step, age_ns);
  if (!has_begun) Py_CLEAR(step);
  return step;
}

// For a collector that is written in Python. See note_state.
void note_collector(std::string_view name, std::string_view state, const py::object& reason) {
  const std::string text =
      reason.is_none() ? ""
                       : py::str(reason).attr("encode")("utf-8", "replace").cast<std::string>();
  if (const Slot* slot = globals.active) {
    note_state(slot->recorder->names(), *slot->rings, name, state, text);
  }
}

// Calls `record(thread, slot, now_ns, parent)` if an event at this moment is being recorded.
template <typename Record>
void record_instant(Record record) {
  const int64_t now = globals.clock.now_ns();
  if (Slot* slot = slot_at(now)) {
    PyThreadState* thread = PyThreadState_Get();
    record(thread, *slot, now, find_parent(thread, peek_top(), *slot));
  }
}

template <bool kIsCounter>
PyObject* call_instant(PyObject*, PyObject* const* args, size_t flags, PyObject* keywords) {
  Arguments given;
  if (!parse(kIsCounter ? kCounter : kMark, args, flags, keywords, given) || !prepare(false)) {
    return nullptr;
  }
  if (!globals.active) Py_RETURN_NONE;
  py::object name;
  double value;
  if (!as_name(given.name ? given.name : Py_None, name) || !as_value(given.second, value)) {
    return nullptr;
  }
  record_instant([&](PyThreadState* thread, Slot& slot, int64_t now, Node* parent) {
    if (!name || (kIsCounter && !std::isfinite(value))) {
      return slot.recorder->arena()->count_invalid();
    }
    const NameId id = intern(slot, name.ptr());
    if (kIsCounter) {
      write(thread, slot, CounterRecord{now, step_id_of(parent), value + 0.0, id});
    } else {
      if (Node* step = step_of(parent)) ++step->moves;
      write(thread, slot, MarkRecord{now, span_id_of(parent), step_id_of(parent), id});
    }
  });
  Py_RETURN_NONE;
}

int64_t integer_in(PyObject* dictionary, const char* key) {
  PyObject* value = PyDict_Check(dictionary) ? PyDict_GetItemString(dictionary, key) : nullptr;
  return value && PyLong_Check(value) ? PyLong_AsLongLong(value) : kNull;
}

PyObject* on_collection(PyObject*, PyObject* const* args, Py_ssize_t count) {
  // One collection runs at a time.
  static int64_t start_ns = kNull;
  const int64_t began_ns = std::exchange(start_ns, kNull);
  if (count != 2 || !globals.active || !globals.active->records_gc || !PyUnicode_Check(args[0])) {
    Py_RETURN_NONE;
  }
  if (PyUnicode_CompareWithASCIIString(args[0], "start") == 0) {
    start_ns = globals.clock.now_ns();
  } else if (began_ns != kNull) {
    record_instant([&](PyThreadState* thread, Slot& slot, int64_t now, const Node* parent) {
      write(thread, slot,
            GcPauseRecord{began_ns, now, step_id_of(parent), integer_in(args[1], "generation"),
                          integer_in(args[1], "collected")});
    });
  }
  Py_RETURN_NONE;
}

// Each has a type of its own, so that each can have its own __call__.
py::object make_entry_point(const char* type_name, vectorcallfunc call) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(EntryPoint, call), READONLY, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_call, as_slot(PyVectorcall_Call)}, {Py_tp_members, members}, {}};
  const py::object type =
      make_type(type_name, sizeof(EntryPoint), Py_TPFLAGS_HAVE_VECTORCALL, slots);
  auto* entry_point = PyObject_New(EntryPoint, reinterpret_cast<PyTypeObject*>(type.ptr()));
  if (!entry_point) throw py::error_already_set();
  entry_point->call = call;
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(entry_point));
}

}  // namespace

void set_traceable_call(const py::object& entry_point, const py::object& function) {
  PyTypeObject* type = Py_TYPE(entry_point.ptr());
  // Straight into the dictionary: setattr would redirect the interpreter's calls as well.
  const auto attributes = py::reinterpret_borrow<py::dict>(type->tp_dict);
  attributes["__call__"] = function;
  attributes["__doc__"] = function.attr("__doc__");
  PyType_Modified(type);
}

void init_entry_points(py::module_& module) {
  module.attr("trace") = make_entry_point("aco.trace", call_scope<true>);
  module.attr("span") = make_entry_point("aco.span", call_scope<false>);
  module.attr("begin") = make_entry_point("aco.begin", call_begin<false>);
  module.attr("begin_request") = make_entry_point("aco._native.begin_request", call_begin<true>);
  module.attr("annotate") = make_entry_point("aco.annotate", call_annotate);
  module.def("note_collector", note_collector, py::arg("name"), py::arg("state"),
             py::arg("reason") = py::none());
  module.attr("mark") = make_entry_point("aco.mark", call_instant<false>);
  module.attr("counter") = make_entry_point("aco.counter", call_instant<true>);
  static PyMethodDef callback = {"on_collection",
                                 reinterpret_cast<PyCFunction>(as_slot(on_collection)),
                                 METH_FASTCALL, nullptr};
  module.attr("on_collection") =
      py::reinterpret_steal<py::object>(PyCFunction_New(&callback, nullptr));
  module.def("tcp_data_age_ns", tcp_data_age_ns);
  init_gpu_steps(module);
  module.def("expect_steady_load", [] {
    if (globals.active) globals.active->recorder->expect_steady_load();
  });
}

}  // namespace aco::python
