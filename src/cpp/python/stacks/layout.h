#pragma once

// Where CPython keeps what the sampler reads. layout.c takes it from the internal headers of the
// Python that aco is built for.

#include <Python.h>

#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED) && !defined(Py_TRACE_REFS) && \
    !defined(PYPY_VERSION) && !defined(GRAALVM_PYTHON) && SIZEOF_VOID_P == 8
#define ACO_KNOWS_FRAME_LAYOUT 1
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Offsets in bytes, unless said.
struct AcoLayout {
  size_t frame_code, frame_previous, frame_instruction, frame_owner, frame_locals;
  size_t frame_stack_top;  // A count up to 3.13, and a pointer from 3.14.
  size_t generator_frame, generator_state, generator_exceptions;
  size_t context_entered;
  size_t thread_tasks;  // From 3.14.
  // Values of a generator's state and of a frame's owner.
  int created, executing, owned_by_generator, first_shim_owner;
  // Addresses.
  uintptr_t first_thread, gil, gil_holder, gil_locked;
  size_t gil_bytes;
  // By opcode: the general one that it was specialised from, and for that, the units of its cache.
  const uint8_t *general_opcodes, *cache_units;
};

void aco_describe_layout(PyInterpreterState* interpreter, struct AcoLayout* layout);

#ifdef __cplusplus
}
#endif
