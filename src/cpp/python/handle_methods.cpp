#include "python/handle_methods.hpp"

#include "python/handle.hpp"
#include "python/scopes.hpp"
#include "python/signal_handlers.hpp"
#include "python/trace_ids.hpp"

namespace aco::python {
namespace {

PyObject* refuse_arguments(const char* usage) {
  PyErr_Format(PyExc_TypeError, "call this as %s", usage);
  return nullptr;
}

Node* enclosing_step(Node* scope) { return scope && !scope->is_step ? scope->step : scope; }

Node* step_open_here() {
  const Slot* const slot = globals.active;
  return slot ? enclosing_step(find_parent(PyThreadState_Get(), peek_top(), *slot)) : nullptr;
}

// For values that came too late for their scope, or that are not what they should be.
void count_unusable(Py_ssize_t values) {
  const Slot* const slot = slot_at(globals.clock.now_ns());
  while (slot && values-- > 0) slot->recorder->arena()->count_invalid();
}

}  // namespace

PyObject* set_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
  if (count != 0) return refuse_arguments("set(key=value, ...)");
  if (!keywords || globals.disabled) Py_RETURN_NONE;
  Handle& handle = handle_of(self);
  if (Node* const run = current_run(handle)) {
    if (!set_keywords(*run, keywords, args)) return nullptr;
  } else if (handle.entry == Entry::None &&
             handle.attributes.entries().size() < 4 * kMostAttributes) {
    handle.has_extras = true;
    if (!handle.attributes.add_keywords(keywords, args)) return nullptr;
  } else if (handle.entry != Entry::Unrecorded) {
    count_unusable(PyTuple_GET_SIZE(keywords));
  }
  Py_RETURN_NONE;
}

[[gnu::hot]] PyObject* token_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count,
                                       PyObject* keywords) {
  int64_t tokens = 1;
  if (count || keywords) {
    const Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (count + named > 1 || (named && !is_word(PyTuple_GET_ITEM(keywords, 0), "count"))) {
      return refuse_arguments("token(), or token(count)");
    }
    if (count + named) tokens = PyLong_AsLongLong(args[0]);
    if (tokens < 0 && PyErr_Occurred() && !clear_unless_interrupted()) return nullptr;
    if (tokens == 0) Py_RETURN_NONE;
  }
  Handle& handle = handle_of(self);
  // A span that the overhead budget left out still has a step.
  Node* const step = handle.skipped ? step_open_here() : enclosing_step(current_run(handle));
  if (tokens < 0 || !step || !step->open) {
    // A step that began before the recording did is no part of it, and nor are its tokens.
    if (step || handle.entry != Entry::Unrecorded) count_unusable(1);
  } else if (const Slot& slot = *step->slot; slot.generation == step->generation) {
    const int64_t now = globals.clock.now_ns();
    const int64_t gap_ns = now - std::exchange(step->latest_token_ns, now);
    write(PyThreadState_Get(), slot,
          TokenRecord{now, step->id, gap_ns, step->tokens, tokens, step->name});
    ++step->moves;
    step->tokens = saturating_sum(step->tokens, tokens);
  }
  Py_RETURN_NONE;
}

PyObject* amend_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject*) {
  if (count != 2) return refuse_arguments("_amend(name, waited_ns)");
  const int64_t waited_ns = PyLong_AsLongLong(args[1]);
  TraceIds ids;
  if (PyErr_Occurred() || (may_have_trace_ids() && !ids.read())) return nullptr;
  Node* const run = current_run(handle_of(self));
  if (!run || run->slot->generation != run->generation) Py_RETURN_NONE;
  if (PyUnicode_CheckExact(args[0])) run->name = intern(*run->slot, args[0]);
  if (!run->is_step) Py_RETURN_NONE;
  run->waited_ns += waited_ns;
  if (run->tokens == 0) run->latest_token_ns -= waited_ns;
  if (ids.is_known()) ids.record(*run, globals.clock.now_ns());
  Py_RETURN_NONE;
}

PyObject* call_annotate(PyObject*, PyObject* const* args, size_t flags, PyObject* keywords) {
  if (PyVectorcall_NARGS(flags) != 0) return refuse_arguments("aco.annotate(key=value, ...)");
  Node* const step = keywords ? step_open_here() : nullptr;
  return !step || set_keywords(*step, keywords, args) ? Py_NewRef(Py_None) : nullptr;
}

}  // namespace aco::python
