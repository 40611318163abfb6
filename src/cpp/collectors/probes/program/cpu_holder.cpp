#include "collectors/probes/program/cpu_holder.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace aco {
namespace {

// Tasks outside the namespace have only their names.
bool same_process(const bpf::task_name& one, const bpf::task_name& other) noexcept {
  return one.pid == other.pid && (one.pid != bpf::kOutsideNamespace ||
                                  std::strncmp(one.comm, other.comm, sizeof one.comm) == 0);
}

}  // namespace

CpuHolder find_cpu_holder(const bpf::contended_event& wait) noexcept {
  const bpf::event& event = wait.event;
  std::array<bpf::turn, bpf::kTurns + 1> turns;
  std::copy_n(wait.turns, bpf::kTurns, turns.begin());
  std::sort(turns.begin(), turns.end() - 1,
            [](auto& one, auto& other) { return one.end_ns < other.end_ns; });
  turns.back() = {event.end_ns, event.other};

  // The oldest turn only marks where the next began.
  std::array<CpuHolder, bpf::kTurns> parts;
  size_t count = 0;
  for (size_t index = 1; index < turns.size(); ++index) {
    const bpf::u64 start = std::max(turns[index - 1].end_ns, event.start_ns);
    const bpf::u64 end = std::min(turns[index].end_ns, event.end_ns);
    if (end > start) parts[count++] = {turns[index].task, static_cast<int64_t>(end - start)};
  }

  CpuHolder best = {event.other, 0};
  int64_t best_thread_ns = 0;
  for (size_t index = 0; index < count; ++index) {
    const bpf::task_name& task = parts[index].task;
    int64_t process_ns = 0, thread_ns = 0;
    for (size_t other = 0; other < count; ++other) {
      if (!same_process(task, parts[other].task)) continue;
      process_ns += parts[other].held_ns;
      if (parts[other].task.tid == task.tid) thread_ns += parts[other].held_ns;
    }
    // On a tie the later turn wins: a task that has just been started still has its parent's name.
    if (std::pair(process_ns, thread_ns) < std::pair(best.held_ns, best_thread_ns)) continue;
    best = {task, process_ns};
    best_thread_ns = thread_ns;
  }
  return best;
}

}  // namespace aco
