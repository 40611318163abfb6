#pragma once

// A generator shares the context of whoever resumes it. Going by the context alone, a scope that
// it holds across a `yield` would adopt its consumer's spans and those of other generators, and
// would be lost when another thread resumed it. So such a scope belongs to its generator, and is a
// parent only while that generator runs.
//
// A generator is identified by its entry in the thread's chain of exception states, which lists
// exactly the generators and coroutines that are running.

#include <Python.h>

#include "python/node.hpp"

namespace aco::python {

extern size_t open_generator_scopes;

void init_generators();

inline bool is_in_generator_or_coroutine(PyThreadState* thread) noexcept {
  return thread->exc_info->previous_item;
}

const void* find_entering_generator(PyThreadState* thread) noexcept;

// The generator whose `with` statement is being entered, or null. One that serves as a context
// manager does not count: its scope is meant for its caller. May run a garbage collection.
inline const void* entering_generator(PyThreadState* thread) noexcept {
  return is_in_generator_or_coroutine(thread) ? find_entering_generator(thread) : nullptr;
}

bool is_running(PyThreadState* thread, const void* generator) noexcept;

// Taken to change the scopes that generators hold, and to read them without the GIL.
struct GeneratorScopesLock {
  GeneratorScopesLock() noexcept;
  GeneratorScopesLock(const GeneratorScopesLock&) = delete;
  ~GeneratorScopesLock();
};

void add_generator_scope(Node* node) noexcept;
void remove_generator_scope(Node* node) noexcept;
// The innermost open scope of the innermost running generator that has one, or null.
Node* running_generator_scope(PyThreadState* thread, uint64_t generation) noexcept;

}  // namespace aco::python
