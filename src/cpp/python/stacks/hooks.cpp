#include "python/stacks/hooks.hpp"

#include "python/context_stack.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

// Runs no Python code.
[[gnu::cold]] void find_task_set() noexcept {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "_asyncio");
  const char* name = PY_VERSION_HEX >= 0x030C0000 ? "_scheduled_tasks" : "_all_tasks";
  PyObject* weak_set = module && PyModule_Check(module)
                           ? PyDict_GetItemString(PyModule_GetDict(module), name)
                           : nullptr;
  PyObject* set = weak_set ? PyObject_GetAttrString(weak_set, "data") : nullptr;
  if (set && PySet_Check(set)) task_set = address_of(set);
  Py_XDECREF(set);
  PyErr_Clear();
}

}  // namespace

void note_coroutines(PyThreadState* thread, OpenStep& step) noexcept {
  // The chain of exception states lists the generators and coroutines that are running.
  for (const auto* state = thread->exc_info; state->previous_item; state = state->previous_item) {
    const char* object = reinterpret_cast<const char*>(state) - layout.generator_exceptions;
    // For one of Cython's coroutines, this reads the garbage collector's header before it.
    if (field_at<PyTypeObject*>(object, offsetof(PyObject, ob_type)) != &PyCoro_Type) continue;
    step.outer = object;
    if (object + layout.generator_frame != current_frame_of(thread)) continue;
    step.inner = object;
    step.inner_code = field_at<const void*>(object, layout.generator_frame + layout.frame_code);
  }
  if (!step.outer) return;
  using python::layout::Context;
  for (auto* context = reinterpret_cast<Context*>(thread->context); context && context->previous;
       context = reinterpret_cast<Context*>(context->previous)) {
    step.loop_context = context->previous;
  }
  static int tries_left = 64;
  if (tries_left > 0 && !task_set) {
    --tries_left;
    find_task_set();
  }
}

}  // namespace aco::stacks
