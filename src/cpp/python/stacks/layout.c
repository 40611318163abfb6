#define Py_BUILD_CORE_MODULE 1

// These have the headers define the tables of opcodes, which Python does not export.
#define NEED_OPCODE_TABLES 1
#define NEED_OPCODE_METADATA 1

#include "python/stacks/layout.h"

#ifdef ACO_KNOWS_FRAME_LAYOUT

#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"
#include <internal/pycore_context.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_VERSION_HEX >= 0x030D0000
#include <internal/pycore_opcode_metadata.h>
#else
#include <internal/pycore_opcode.h>
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#include <internal/pycore_tstate.h>
#endif

void aco_describe_layout(PyInterpreterState* interpreter, struct AcoLayout* layout) {
  layout->frame_previous = offsetof(_PyInterpreterFrame, previous);
  layout->frame_owner = offsetof(_PyInterpreterFrame, owner);
  layout->frame_locals = offsetof(_PyInterpreterFrame, localsplus);
  layout->generator_frame = offsetof(PyGenObject, gi_iframe);
  layout->generator_state = offsetof(PyGenObject, gi_frame_state);
  layout->generator_exceptions = offsetof(PyGenObject, gi_exc_state);
  layout->context_entered = offsetof(PyContext, ctx_entered);
  layout->general_opcodes = _PyOpcode_Deopt;
  layout->cache_units = _PyOpcode_Caches;
  layout->created = FRAME_CREATED;
  layout->executing = FRAME_EXECUTING;
  layout->owned_by_generator = FRAME_OWNED_BY_GENERATOR;
  layout->first_shim_owner = FRAME_OWNED_BY_FRAME_OBJECT + 1;

#if PY_VERSION_HEX >= 0x030E0000
  layout->frame_stack_top = offsetof(_PyInterpreterFrame, stackpointer);
  // It follows the public part of a thread's state, which has grown since 3.14.0.
  layout->thread_tasks = offsetof(_PyThreadStateImpl, asyncio_tasks_head) - sizeof(PyThreadState) +
                         _PyRuntime.debug_offsets.thread_state.size;
#else
  layout->frame_stack_top = offsetof(_PyInterpreterFrame, stacktop);
  layout->thread_tasks = 0;
#endif

#if PY_VERSION_HEX >= 0x030D0000
  layout->frame_code = offsetof(_PyInterpreterFrame, f_executable);
  layout->frame_instruction = offsetof(_PyInterpreterFrame, instr_ptr);
  // The interpreter's own state changes between patch releases, so these come from the running one.
  const _Py_DebugOffsets* offsets = &_PyRuntime.debug_offsets;
  layout->first_thread = (uintptr_t)interpreter + offsets->interpreter_state.threads_head;
  layout->gil = (uintptr_t)interpreter + offsets->interpreter_state.gil_runtime_state;
#else
  layout->frame_code = offsetof(_PyInterpreterFrame, f_code);
  layout->frame_instruction = offsetof(_PyInterpreterFrame, prev_instr);
  layout->first_thread = (uintptr_t)&interpreter->threads.head;
#if PY_VERSION_HEX >= 0x030C0000
  layout->gil = (uintptr_t)interpreter->ceval.gil;
#else
  layout->gil = (uintptr_t)&_PyRuntime.ceval.gil;
#endif
#endif
  layout->gil_holder = layout->gil + offsetof(struct _gil_runtime_state, last_holder);
  layout->gil_locked = layout->gil + offsetof(struct _gil_runtime_state, locked);
  layout->gil_bytes = sizeof(struct _gil_runtime_state);
}

#endif
