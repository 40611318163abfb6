#include "python/handles.hpp"

#include <structmember.h>

#include <algorithm>

#include "python/handle.hpp"
#include "python/handle_methods.hpp"
#include "python/scopes.hpp"
#include "python/span_sampling.hpp"
#include "python/trace_ids.hpp"
#include "python/types.hpp"
#include "python/usual_scopes.hpp"

namespace py = pybind11;

namespace aco::python {

HandleHooks handle_hooks;
PyObject* inert_scope = nullptr;

namespace {

PyTypeObject* scope_type;
PyTypeObject* step_type;
PyObject* default_names[2];  // By is_step.

// Spare scopes keep their type, so one is ready again as soon as it has a reference.
Handle* spare_scopes[32];
size_t spare_count = 0;

PyObject* call_any_way(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords);
template <bool kIsStep>
PyObject* call_to_enter(PyObject* self, PyObject* const* args, size_t flags, PyObject* keywords);

vectorcallfunc first_call(bool is_step) {
  return is_step ? call_to_enter<true> : call_to_enter<false>;
}

PyObject* name_of(const Handle& handle) {
  return handle.name ? handle.name : default_names[handle.is_step];
}

[[gnu::noinline]] void record_given_attributes(const Handle& handle, Node& node) {
  PyThreadState* thread = PyThreadState_Get();
  for (const auto [key, value] : handle.attributes.entries()) {
    record_attribute(thread, node, node.start_ns, key, value);
  }
}

[[gnu::noinline]] void time_on_gpu(const Handle& handle, Node& node) {
  if (!node.is_step || node.is_threadless || handle.stream.object == Py_False) return;
  begin_gpu_step(node, handle.stream);
}

[[gnu::always_inline]] inline void describe_run(Handle& handle, Node* node, bool is_step) {
  handle.entry = Entry::Recorded;
  if (__builtin_expect(handle.has_extras, 0)) record_given_attributes(handle, *node);
  if (!is_step) return;
  Py_XSETREF(handle.session, Py_NewRef(node->slot->session));
  handle.id = node->id;
  handle.step_id = node->step_id;
  if (handle.items == kInvalidItems) node->slot->recorder->arena()->count_invalid();
  const bool is_due = node->start_ns >= gpu_time_due_ns[node->slot->index];
  if (rarely(is_due) || rarely(handle.stream.object)) time_on_gpu(handle, *node);
}

void remember_run(Handle& handle, Node* node) {
  node->next_of_handle = std::exchange(handle.open, node);
  handle.call = call_any_way;
  describe_run(handle, node, handle.is_step);
}

int64_t items_of(const Handle& handle) {
  return handle.items == kInvalidItems ? kNull : handle.items;
}

// A consumer that stops reading a generator has not made it fail.
const char* error_name(PyObject* type) {
  if (type == Py_None || type == PyExc_GeneratorExit || !PyType_Check(type)) return nullptr;
  return reinterpret_cast<PyTypeObject*>(type)->tp_name;
}

// An exit cannot tell which of a shared scope's runs it ends unless all of them are recorded, or
// none is.
[[gnu::noinline]] void enter_under_review(Handle& handle) {
  Slot& slot = *globals.active;
  if (!handle.is_step && !handle.open && (handle.skipped || skips_span(slot))) {
    ++handle.skipped;
    slot.recorder->arena()->header().spans_skipped.fetch_add(1, std::memory_order_relaxed);
  } else if (Node* node = enter_reviewed_scope(name_of(handle), handle.is_step)) {
    remember_run(handle, node);
  }
}

[[gnu::always_inline]] inline void open_run(Handle& handle) {
  if (globals.active->recorder->terms().reviews_spans.load(std::memory_order_relaxed)) {
    enter_under_review(handle);
  } else if (Node* node = enter_scope(name_of(handle), handle.is_step)) {
    remember_run(handle, node);
  }
}

// The ids are read first, since that can raise, or stop the recorder.
[[gnu::noinline]] PyObject* enter_with_trace_ids(PyObject* self) {
  Handle& handle = handle_of(self);
  TraceIds ids;
  if (!ids.read()) return nullptr;
  const Node* const earlier = handle.open;
  if (globals.active) open_run(handle);
  Node* const run = handle.open;
  if (run && run != earlier && run->is_step) ids.record(*run, run->start_ns);
  return Py_NewRef(self);
}

// Out of line, so that a scope that records nothing saves no registers for them.
[[gnu::noinline]] PyObject* enter_recording(PyObject* self) {
  Handle& handle = handle_of(self);
  if (!prepare(handle.is_step)) return nullptr;
  if (!globals.active) return Py_NewRef(self);
  if (handle.is_step && may_have_trace_ids()) return enter_with_trace_ids(self);
  open_run(handle);
  return Py_NewRef(self);
}

[[gnu::noinline]] PyObject* leave_recording(Handle& handle, PyObject* error_type) {
  Node** link = handle.open->next_of_handle ? find_current_run(handle) : &handle.open;
  Node* node = std::exchange(*link, (*link)->next_of_handle);
  if (!handle.open) handle.call = first_call(handle.is_step);
  exit_scope(node, items_of(handle), error_name(error_type));
  release(node);
  Py_RETURN_NONE;
}

PyObject* enter(PyObject* self) {
  handle_of(self).entry = Entry::Unrecorded;
  const bool idle = !globals.active && !asks_for_recorder(handle_of(self).is_step);
  return idle ? Py_NewRef(self) : enter_recording(self);
}

PyObject* leave(PyObject* self, PyObject* error_type) {
  Handle& handle = handle_of(self);
  if (handle.open) return leave_recording(handle, error_type);
  if (handle.skipped) --handle.skipped;
  return Py_NewRef(Py_None);
}

[[gnu::noinline]] PyObject* decorate(const Handle& handle, PyObject* function) {
  PyObject* items = handle.items == kNull ? Py_NewRef(Py_None) : PyLong_FromLongLong(handle.items);
  return PyObject_CallFunction(
      handle_hooks.decorate, "OOONON", function, handle.is_step ? Py_True : Py_False,
      handle.name ? handle.name : Py_None, items,
      handle.stream.object ? handle.stream.object : Py_None, handle.attributes.to_dict());
}

// A scope is its own __enter__ and __exit__, told apart by the number of arguments. That spares
// the two bound methods that `with` would allocate, which cost as much as the rest of a span.
[[gnu::noinline]] PyObject* call_any_way(PyObject* self, PyObject* const* args, size_t flags,
                                         PyObject* keywords) {
  const Py_ssize_t count = keywords && PyTuple_GET_SIZE(keywords) ? -1 : PyVectorcall_NARGS(flags);
  if (count == 0) return enter(self);
  if (count == 3) return leave(self, args[0]);
  if (count == 1) return decorate(handle_of(self), args[0]);
  PyErr_SetString(PyExc_TypeError, "use this in a `with` statement, or to decorate a function");
  return nullptr;
}

// The `call` of a scope whose only open run took the short cut.
template <bool kIsStep>
[[gnu::hot]] PyObject* call_to_leave(PyObject* self, PyObject* const* args, size_t flags,
                                     PyObject* keywords) {
  if (rarely(keywords) || rarely(PyVectorcall_NARGS(flags) != 3) || rarely(args[0] != Py_None)) {
    return call_any_way(self, args, flags, keywords);
  }
  Handle& handle = handle_of(self);
  if (rarely(!exit_usual_scope<kIsStep>(handle.open, kIsStep ? items_of(handle) : kNull))) {
    return leave_recording(handle, Py_None);
  }
  handle.call = call_to_enter<kIsStep>;
  Py_RETURN_NONE;
}

// The `call` of a scope that has no open run.
template <bool kIsStep>
[[gnu::hot]] PyObject* call_to_enter(PyObject* self, PyObject* const* args, size_t flags,
                                     PyObject* keywords) {
  if (rarely(keywords) || rarely(PyVectorcall_NARGS(flags) != 0) || rarely(!globals.active) ||
      rarely(kIsStep && may_have_trace_ids())) {
    return call_any_way(self, args, flags, keywords);
  }
  Handle& handle = handle_of(self);
  Node* const node =
      enter_usual_scope<kIsStep>(rarely(!handle.name) ? default_names[kIsStep] : handle.name);
  if (rarely(!node)) return enter(self);
  node->next_of_handle = nullptr;
  handle.open = node;
  handle.call = call_to_leave<kIsStep>;
  describe_run(handle, node, kIsStep);
  return Py_NewRef(self);
}

[[gnu::hot]] PyObject* bind_protocol(PyObject* method, PyObject* instance, PyObject*) {
  if (rarely(!instance) || rarely(instance == Py_None)) return Py_NewRef(method);
  return Py_NewRef(instance);
}

// Called on the class, as contextlib.ExitStack does.
PyObject* call_protocol(PyObject*, PyObject* args, PyObject*) {
  const Py_ssize_t count = PyTuple_GET_SIZE(args);
  if ((count != 1 && count != 4) || Py_TYPE(PyTuple_GET_ITEM(args, 0)) != scope_type) {
    PyErr_SetString(PyExc_TypeError, "expected a step or span");
    return nullptr;
  }
  PyObject* self = PyTuple_GET_ITEM(args, 0);
  return count == 1 ? enter(self) : leave(self, PyTuple_GET_ITEM(args, 1));
}

PyObject* summary(PyObject* self, PyObject*) {
  const Handle& handle = handle_of(self);
  if (!handle.is_step || (handle.open && handle.open->id == handle.id)) {
    PyErr_SetString(PyExc_RuntimeError, "summary() is for a trace, after it has ended");
    return nullptr;
  }
  return PyObject_CallFunction(
      handle_hooks.summarize, "OLL", handle.session ? handle.session : Py_None,
      static_cast<long long>(handle.id), static_cast<long long>(handle.step_id));
}

PyObject* end_step(PyObject* self, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"error", nullptr};
  PyObject* error = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:end", const_cast<char**>(names), &error)) {
    return nullptr;
  }
  Handle& handle = handle_of(self);
  if (Node* node = std::exchange(handle.open, nullptr)) {
    const bool is_instance = error != Py_None && !PyType_Check(error);
    close_node(PyThreadState_Get(), node, items_of(handle),
               error_name(is_instance ? reinterpret_cast<PyObject*>(Py_TYPE(error)) : error));
    release(node);
  }
  Py_RETURN_NONE;
}

[[gnu::noinline]] void destroy_in_full(PyObject* self) {
  Handle& handle = handle_of(self);
  while (Node* node = handle.open) {
    handle.open = node->next_of_handle;
    abandon_scope(node);
    release(node);
  }
  Py_CLEAR(handle.name);
  Py_CLEAR(handle.session);
  if (handle.has_extras) {
    Py_CLEAR(handle.stream.object);
    handle.stream = {};
    handle.attributes.clear();
  }
  PyTypeObject* type = Py_TYPE(self);
  if (type == scope_type && spare_count < std::size(spare_scopes)) {
    spare_scopes[spare_count++] = &handle;
    return;
  }
  handle.attributes.~AttributeList();
  PyObject_Free(self);
  Py_DECREF(type);
}

[[gnu::hot]] void destroy_scope(PyObject* self) {
  Handle& handle = handle_of(self);
  if (rarely(handle.open) || rarely(handle.has_extras) ||
      rarely(spare_count == std::size(spare_scopes))) {
    return destroy_in_full(self);
  }
  if (PyObject* const session = handle.session) {
    // To release its last reference could run Python code.
    if (Py_REFCNT(session) == 1) return destroy_in_full(self);
    handle.session = nullptr;
    Py_DECREF(session);
  }
  spare_scopes[spare_count++] = &handle;
  Py_XDECREF(handle.name);
}

[[gnu::noinline]] Handle* allocate(PyTypeObject* type) {
  Handle* handle = PyObject_New(Handle, type);
  if (!handle) return nullptr;
  handle->open = nullptr;
  handle->session = nullptr;
  handle->id = handle->step_id = kNull;
  handle->stream = {};
  new (&handle->attributes) AttributeList();
  return handle;
}

[[gnu::always_inline]] inline PyObject* fill(Handle* handle, PyObject* name, bool is_step,
                                             int64_t items) {
  if (rarely(!handle)) return nullptr;
  handle->call = first_call(is_step);
  handle->name = Py_XNewRef(name);
  handle->is_step = is_step;
  handle->has_extras = false;
  handle->entry = Entry::None;
  handle->skipped = 0;
  handle->items = items;
  return reinterpret_cast<PyObject*>(handle);
}

[[gnu::noinline]] PyObject* make_new_scope(PyObject* name, bool is_step, int64_t items) {
  return fill(allocate(scope_type), name, is_step, items);
}

// Serves as __enter__ and __exit__, and leaves a decorated function as it is.
PyObject* call_inert(PyObject* self, PyObject* const* args, size_t flags, PyObject*) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  return Py_NewRef(count == 0 ? self : count == 1 ? args[0] : Py_None);
}

template <auto kFunction>
PyMethodDef fast_method(const char* name, const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(as_slot(kFunction)), METH_FASTCALL | METH_KEYWORDS,
          doc};
}

const PyMethodDef kSummary = {"summary", summary, METH_NOARGS,
                              "The summary of this step and all that ran inside it."};
const PyMethodDef kSet = fast_method<set_on_handle>("set", "Set attributes, given as keywords.");
const PyMethodDef kToken = fast_method<token_on_handle>(
    "token", "Record that the step has produced `count` tokens, or one.");

}  // namespace

template <bool kIsStep>
[[gnu::hot]] PyObject* make_scope(PyObject* name, int64_t items) {
  if (rarely(spare_count == 0)) return make_new_scope(name, kIsStep, items);
  Handle* handle = spare_scopes[--spare_count];
  Py_SET_REFCNT(handle, 1);
  return fill(handle, name, kIsStep, items);
}
template PyObject* make_scope<false>(PyObject*, int64_t);
template PyObject* make_scope<true>(PyObject*, int64_t);

PyObject* make_step(PyObject* name, int64_t items) {
  return fill(allocate(step_type), name, true, items);
}

void set_stream(PyObject* handle, const GivenStream& stream) {
  handle_of(handle).has_extras = true;
  handle_of(handle).stream = stream;
  Py_XINCREF(stream.object);
}

bool add_attribute(PyObject* handle, PyObject* key, PyObject* value) {
  handle_of(handle).has_extras = true;
  return handle_of(handle).attributes.add(key, value);
}

bool begin_step(PyObject* step, std::optional<int64_t> age_ns) {
  Handle& handle = handle_of(step);
  handle.entry = Entry::Unrecorded;
  // Before the recorder starts, which takes time that the age does not include.
  const int64_t arrived_ns = age_ns ? globals.clock.now_ns() - *age_ns : 0;
  if (!globals.disabled && !prepare(true)) return false;
  TraceIds ids;
  if (globals.active && may_have_trace_ids() && !ids.read()) return false;
  const int64_t now = globals.clock.now_ns();
  Slot* slot = slot_at(now);
  const int64_t start_ns = age_ns ? std::clamp<int64_t>(arrived_ns, 1, now) : now;
  Node* node = slot
                   ? open_node(PyThreadState_Get(), *slot, start_ns, name_of(handle), nullptr, true)
                   : nullptr;
  if (!node) return true;
  node->is_threadless = age_ns.has_value();
  if (node->is_threadless) stacks::keep_only_for_loop(node->place);
  remember_run(handle, node);
  ids.record(*node, start_ns);
  return true;
}

void init_handles(py::module_& module) {
  init_trace_ids();
  default_names[false] = py::str("span").release().ptr();
  default_names[true] = py::str("step").release().ptr();

  static PyMethodDef scope_methods[] = {
      kSummary, kSet, kToken, fast_method<amend_on_handle>("_amend", nullptr), {}};
  static PyMemberDef scope_members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Handle, call), READONLY, nullptr}, {}};
  PyType_Slot scope_slots[] = {{Py_tp_dealloc, as_slot(destroy_scope)},
                               {Py_tp_call, as_slot(PyVectorcall_Call)},
                               {Py_tp_methods, scope_methods},
                               {Py_tp_members, scope_members},
                               {}};
  const py::object scope =
      make_type("aco._native.Scope", sizeof(Handle), Py_TPFLAGS_HAVE_VECTORCALL, scope_slots);
  scope_type = reinterpret_cast<PyTypeObject*>(scope.ptr());

  PyType_Slot protocol_slots[] = {
      {Py_tp_descr_get, as_slot(bind_protocol)}, {Py_tp_call, as_slot(call_protocol)}, {}};
  const py::object protocol =
      make_type("aco._native.ScopeMethod", sizeof(PyObject), 0, protocol_slots);
  const auto method = py::reinterpret_steal<py::object>(
      PyObject_New(PyObject, reinterpret_cast<PyTypeObject*>(protocol.ptr())));
  scope.attr("__enter__") = method;
  scope.attr("__exit__") = method;

  static PyMethodDef step_methods[] = {
      kSummary,
      kSet,
      kToken,
      {"end", reinterpret_cast<PyCFunction>(as_slot(end_step)), METH_VARARGS | METH_KEYWORDS,
       "End the step, as failed if given the exception. Later calls do nothing."},
      {}};
  PyType_Slot step_slots[] = {
      {Py_tp_dealloc, as_slot(destroy_in_full)}, {Py_tp_methods, step_methods}, {}};
  const py::object step = make_type("aco._native.Step", sizeof(Handle), 0, step_slots);
  step_type = reinterpret_cast<PyTypeObject*>(step.ptr());

  scope_slots[0] = {Py_tp_doc, const_cast<char*>("What every scope is while aco is disabled.")};
  const py::object inert =
      make_type("aco._native.InertScope", sizeof(Handle), Py_TPFLAGS_HAVE_VECTORCALL, scope_slots);
  inert_scope = fill(allocate(reinterpret_cast<PyTypeObject*>(inert.ptr())), nullptr, true, kNull);
  if (!inert_scope) throw py::error_already_set();
  handle_of(inert_scope).call = call_inert;
  for (const char* name : {"__enter__", "__exit__"}) inert.attr(name) = py::handle(inert_scope);

  module.attr("Scope") = scope;
  module.attr("Step") = step;
}

}  // namespace aco::python
