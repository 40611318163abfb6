#pragma once

// Ties a thread that has no step's context to the step that waits for it: a worker of a
// ThreadPoolExecutor by its job's future, and any thread by its Thread object.

#include "python/stacks/frames.hpp"

namespace aco::stacks {

// Python's objects are given by address, and are only compared.
struct Jobs {
  // Reads them from the first variables of the standard library's frames.
  void read(const Frames& frames, const OwnMemory& memory, FrameReader& reader);
  bool waits_for(const Jobs& other) const noexcept;

  // False once the thread has been seen to be no pool's.
  bool may_take_jobs = true;
  // The thread's own Thread object, and the future of the job that it runs.
  Address thread = 0, future = 0;
  // The context in which a task submitted that job, with `run_in_executor` or `wrap_future`.
  Address context = 0;
  // The threads and futures that it waits for.
  std::vector<Address> awaited;
};

}  // namespace aco::stacks
