#include "python/stacks/tasks.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostTasks = 4096;
// Listing the tasks may take this share of the time.
constexpr int64_t kIndexPause = 1000;
// A task's coroutine, name and context are side by side in every version.
constexpr size_t kTaskWords = 3;

}  // namespace

Tasks::Task Tasks::read_task(Address object) {
  Address words[32];
  const auto is_task_at = [&](size_t index) {
    return type_of(memory_, words[index]) == address_of(&PyCoro_Type) &&
           type_of(memory_, words[index + 2]) == address_of(&PyContext_Type);
  };
  // The struct is private to the _asyncio module, so the offset is found in the first task.
  if (!coroutine_offset_ && frames_.has_type(object, "_asyncio.Task") &&
      memory_.read(object, words)) {
    for (size_t index = 2; index + kTaskWords <= std::size(words) && !coroutine_offset_; ++index) {
      if (is_task_at(index)) coroutine_offset_ = index * sizeof(Address);
    }
  }
  if (!coroutine_offset_ ||
      !memory_.read(object + coroutine_offset_, words, kTaskWords * sizeof(Address))) {
    return {};
  }
  return {words[0], words[2]};
}

std::vector<Tasks::Task> Tasks::list_tasks([[maybe_unused]] Address thread) {
  std::vector<Task> tasks;
#if PY_VERSION_HEX >= 0x030E0000
  // A task's link in its thread's list follows its context.
  const Address head = thread + layout.thread_tasks;
  Address words[kTaskWords + 1];
  for (Address link = memory_.word_at(head); link != head && tasks.size() < kMostTasks &&
                                             memory_.read(link - kTaskWords * sizeof link, words);
       link = words[kTaskWords]) {
    tasks.push_back({words[0], words[2]});
  }
#else
  for (const Address reference : read_set(memory_, task_set, kMostTasks)) {
    tasks.push_back(read_task(memory_.word_at(reference + offsetof(PyWeakReference, wr_object))));
  }
#endif
  return tasks;
}

void Tasks::index_tasks(Address thread, int64_t now_ns) {
  // Time without a listing pays for later ones, so a few may come in quick succession.
  constexpr int64_t kSavedUp = 5 * kSecond;
  if (now_ns < index_at_ns_) return;
  const int64_t began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  by_step_.clear();
  for (const Task& task : list_tasks(thread)) {
    const Scope scope = scope_in(memory_, task.context, generation_, {});
    if (scope.place) by_step_.insert({scope.step_id, task});
  }
  index_at_ns_ = std::max(index_at_ns_, now_ns - kSavedUp) +
                 kIndexPause * (read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
}

bool Tasks::waits_for_tasks(const AwaitChain& chain) {
  const Code& innermost = *chain.frames.front().code;
  const std::string_view name = *innermost.function.function.text();
  for (const char* waits : {"_wait", "wait_for", "Event.wait", "TaskGroup.__aexit__",
                            "TaskGroup._aexit", "_AsCompletedIterator._wait_for_one"}) {
    if (name == waits) return true;
  }
  if (!frames_.has_type(chain.awaited, "FutureIter")) return false;
  const Address future = memory_.word_at(chain.awaited + sizeof(PyObject));
  return frames_.has_type(future, "Task") || frames_.has_type(future, "_GatheringFuture");
}

bool Tasks::read_own(const OpenStep& step, const python::Node& node, AwaitChain& chain) {
  // The generator or coroutine that holds the step, if that is known and it is still there.
  Address holder = address_of(step.inner);
  if (node.generator) {
    holder = address_of(node.generator) - layout.generator_exceptions;
  } else if (holder && memory_.word_at(holder + layout.generator_frame + layout.frame_code) !=
                           address_of(step.inner_code)) {
    holder = 0;
  }
  const bool has_chain = step.outer && frames_.follow_awaits(address_of(step.outer), chain);
  if (!holder || (has_chain && has_generator(chain.frames, holder))) return has_chain;
  // A generator that has yielded is in no chain. An eager task leaves the coroutine that made it.
  AwaitChain own;
  if (!frames_.follow_awaits(holder, own)) return has_chain && !node.generator;
  chain = std::move(own);
  return true;
}

bool Tasks::read_suspended(const OpenStep& step, int64_t step_id, const python::Node& node,
                           int64_t now_ns, Frames& frames, Scope& scope) {
  constexpr int kMostChildren = 8;
  AwaitChain chain;
  if (!read_own(step, node, chain)) return false;
  scope = scope_in(memory_, address_of(node.context), generation_, chain.frames);
  if (waits_for_tasks(chain)) {
    if (!by_step_.count(step_id)) {
      index_tasks(address_of(step.thread), now_ns);
    }
    auto [child, end] = by_step_.equal_range(step_id);
    bool found = false;
    for (int tried = 0; child != end && tried < kMostChildren && !found; ++child, ++tried) {
      const Task& task = child->second;
      AwaitChain longer = chain;
      if (has_generator(chain.frames, task.coroutine) ||
          !frames_.follow_awaits(task.coroutine, longer) || waits_for_tasks(longer)) {
        continue;
      }
      const Scope inner = scope_in(memory_, task.context, generation_, longer.frames);
      found = inner.step_id == step_id;
      if (found) std::tie(chain, scope) = std::pair(std::move(longer), inner);
    }
    // Its tasks have changed since they were listed.
    if (!found) by_step_.erase(step_id);
  }
  frames = std::move(chain.frames);
  return true;
}

}  // namespace aco::stacks
