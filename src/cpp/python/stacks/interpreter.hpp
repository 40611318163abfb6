#pragma once

// What the sampler has to know of the running interpreter. It is learnt with the GIL, and never
// changes after that.

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "collectors/stacks/own_memory.hpp"
#include "python/stacks/layout.h"

namespace aco::stacks {

inline AcoLayout layout;

// Needs the GIL. Returns why stacks cannot be read in this interpreter, or null if they can.
const char* learn_interpreter();

// Changes whenever a code object at that address is freed, since another may then take its place.
uint32_t times_freed(Address code) noexcept;

// The `set` of weak references to asyncio's tasks, up to Python 3.13. 0 until a step has begun in a
// coroutine.
inline std::atomic<Address> task_set = 0;

bool is_finalizing() noexcept;

// For the calling thread only.
inline const void* current_frame_of(const PyThreadState* thread) noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  return thread->current_frame;
#else
  return thread->cframe->current_frame;
#endif
}

inline Address type_of(const OwnMemory& memory, Address object) noexcept {
  return object ? memory.word_at(object + offsetof(PyObject, ob_type)) : 0;
}

// The addresses of a tuple's first items. Empty if it is no tuple.
inline std::vector<Address> read_tuple(const OwnMemory& memory, Address tuple, size_t most) {
  PyVarObject header;
  if (!memory.read(tuple, header) || header.ob_base.ob_type != &PyTuple_Type) return {};
  std::vector<Address> items(std::min(static_cast<size_t>(header.ob_size), most));
  const Address first = tuple + offsetof(PyTupleObject, ob_item);
  if (!memory.read(first, items.data(), items.size() * sizeof(Address))) items.clear();
  return items;
}

// The addresses of a set's members. Empty if it is no set, or has more than `most`.
inline std::vector<Address> read_set(const OwnMemory& memory, Address address, size_t most) {
  PySetObject set;
  if (!memory.read(address, &set, offsetof(PySetObject, hash)) ||
      set.ob_base.ob_type != &PySet_Type || static_cast<size_t>(set.used) > most ||
      static_cast<size_t>(set.mask) > 32 * most) {
    return {};
  }
  std::vector<setentry> entries(static_cast<size_t>(set.mask) + 1);
  std::vector<Address> members;
  if (memory.read(address_of(set.table), entries.data(), entries.size() * sizeof(setentry))) {
    for (const setentry& entry : entries) {
      if (entry.key && entry.hash != -1) members.push_back(address_of(entry.key));
    }
  }
  return members;
}

// The value at an offset in bytes that were copied.
template <typename Value>
Value field_at(const void* bytes, size_t offset) noexcept {
  Value value;
  std::memcpy(&value, static_cast<const char*>(bytes) + offset, sizeof value);
  return value;
}

// From 3.14, a frame's references carry a flag in their lowest bit.
inline Address untagged(Address reference) noexcept { return reference & ~Address{1}; }

}  // namespace aco::stacks
