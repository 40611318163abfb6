#pragma once

// What a suspended step awaits. Its own coroutines may only be waiting for a task that it started,
// as with `gather` or Starlette's middleware, so that task's coroutines are added to them.

#include "python/stacks/contexts.hpp"
#include "python/stacks/hooks.hpp"

namespace aco::stacks {

class Tasks {
 public:
  Tasks(OwnMemory& memory, FrameReader& frames, uint64_t generation)
      : memory_(memory), frames_(frames), generation_(generation) {}

  // False unless the step is suspended. `scope` is set to the innermost that the chain is in.
  bool read_suspended(const OpenStep& step, int64_t step_id, const python::Node& node,
                      int64_t now_ns, Frames& frames, Scope& scope);

 private:
  struct Task {
    Address coroutine = 0, context = 0;
  };

  bool read_own(const OpenStep& step, const python::Node& node, AwaitChain& chain);
  bool waits_for_tasks(const AwaitChain& chain);
  // Both are null unless the object is one of asyncio's native tasks.
  Task read_task(Address object);
  std::vector<Task> list_tasks(Address thread);
  void index_tasks(Address thread, int64_t now_ns);

  OwnMemory& memory_;
  FrameReader& frames_;
  const uint64_t generation_;
  size_t coroutine_offset_ = 0;
  std::unordered_multimap<int64_t, Task> by_step_;
  int64_t index_at_ns_ = 0;
};

}  // namespace aco::stacks
