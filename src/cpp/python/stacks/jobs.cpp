#include "python/stacks/jobs.hpp"

#include <array>

#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostAwaited = 1024, kMostCallbacks = 4, kMostCells = 4;

// The start of the struct that is private to the _asyncio module. It is so in every version.
struct AsyncioFuture {
  PyObject head;
  Address loop, first_callback, its_context;
};

// The first attributes of an instance whose `__dict__` has never been asked for, in any order.
// Those beyond its last are garbage.
std::array<Address, 6> read_attributes(const OwnMemory& memory, Address object) noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  const Address values = object + sizeof(PyObject) + sizeof(Address);
#elif PY_VERSION_HEX >= 0x030C0000
  const Address values = memory.word_at(object - 3 * sizeof(Address)) + 1;
#else
  const Address values = memory.word_at(object - 4 * sizeof(Address));
#endif
  std::array<Address, 6> attributes;
  if (values % sizeof(Address) || !memory.read(values, attributes)) attributes = {};
  return attributes;
}

// asyncio gives the job's future a callback, a closure that has the future which the task awaits.
// That one has a callback too, with a copy of the task's context.
Address context_behind(const OwnMemory& memory, FrameReader& reader, Address callback) {
  if (type_of(memory, callback) != address_of(&PyFunction_Type)) return 0;
  const Address closure = memory.word_at(callback + offsetof(PyFunctionObject, func_closure));
  for (const Address cell : read_tuple(memory, closure, kMostCells)) {
    const Address value = memory.word_at(cell + offsetof(PyCellObject, ob_ref));
    AsyncioFuture future;
    if (reader.has_type(value, "_asyncio.Future") && memory.read(value, future) &&
        type_of(memory, future.its_context) == address_of(&PyContext_Type)) {
      return future.its_context;
    }
  }
  return 0;
}

Address submitter_context(const OwnMemory& memory, FrameReader& reader, Address future) {
  for (const Address attribute : read_attributes(memory, future)) {
    PyListObject list;
    if (!memory.read(attribute, list) || list.ob_base.ob_base.ob_type != &PyList_Type) continue;
    const size_t count = std::min(static_cast<size_t>(list.ob_base.ob_size), kMostCallbacks);
    for (size_t index = 0; index < count; ++index) {
      const Address callback = memory.word_at(address_of(list.ob_item) + index * sizeof(Address));
      if (const Address context = context_behind(memory, reader, callback)) return context;
    }
  }
  return 0;
}

Address future_of(const OwnMemory& memory, FrameReader& reader, Address work_item) {
  // The job's arguments are inside tuples, so only its future can have this type.
  for (const Address attribute : read_attributes(memory, work_item)) {
    if (reader.has_type(attribute, "Future")) return attribute;
  }
  return 0;
}

}  // namespace

void Jobs::read(const Frames& frames, const OwnMemory& memory, FrameReader& reader) {
  thread = future = context = 0;
  awaited.clear();
  bool is_pool_s = false, is_starting = true;
  for (const Frame& frame : frames) {
    is_starting &= frame.code->is_standard;
    switch (frame.code->role) {
      case Code::Role::None:
        break;
      case Code::Role::RunsThread:
        thread = frame.first_variable;
        break;
      case Code::Role::RunsPool:
        is_pool_s = true;
        break;
      case Code::Role::RunsJob:
        future = future_of(memory, reader, frame.first_variable);
        context = future ? submitter_context(memory, reader, future) : 0;
        break;
      case Code::Role::JoinsThread:
      case Code::Role::AwaitsJob:
        awaited.push_back(frame.first_variable);
        break;
      case Code::Role::AwaitsJobs:
        awaited = read_set(memory, frame.first_variable, kMostAwaited);
        break;
    }
  }
  may_take_jobs = is_pool_s || is_starting;
}

bool Jobs::waits_for(const Jobs& other) const noexcept {
  return std::any_of(awaited.begin(), awaited.end(), [&](Address object) {
    return object && (object == other.thread || object == other.future);
  });
}

}  // namespace aco::stacks
