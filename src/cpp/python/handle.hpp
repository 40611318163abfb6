#pragma once

// The inside of the objects in handles.hpp, for the files that implement them.

#include "python/attributes.hpp"
#include "python/generators.hpp"
#include "python/streams.hpp"

namespace aco::python {

// What became of a handle's latest entry.
enum class Entry : uint16_t { None, Unrecorded, Recorded };

struct Handle {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject* name;  // Owned. Null when none was given.
  int64_t items;
  bool is_step;
  bool has_extras;  // Whether `stream` or `attributes` may be in use.
  Entry entry;
  uint32_t skipped;  // Runs that have not ended and are not being recorded.
  Node* open;        // Owned. Its runs that have not ended, newest first; usually one.
  // Its latest run, for summary().
  PyObject* session;  // Owned.
  int64_t id, step_id;
  GivenStream stream;        // Its object is owned.
  AttributeList attributes;  // Each run begins with these.
};

inline Handle& handle_of(PyObject* self) { return *reinterpret_cast<Handle*>(self); }

// The run that this thread is in, when a scope is shared by threads, tasks or generators.
inline Node** find_current_run(Handle& handle) {
  PyThreadState* thread = PyThreadState_Get();
  for (Node** link = &handle.open; *link; link = &(*link)->next_of_handle) {
    const Node& run = **link;
    if (run.generator ? is_running(thread, run.generator) : run.context == thread->context) {
      return link;
    }
  }
  return &handle.open;
}

// Null if it has no run that is open.
inline Node* current_run(Handle& handle) {
  return handle.open && handle.open->next_of_handle ? *find_current_run(handle) : handle.open;
}

}  // namespace aco::python
