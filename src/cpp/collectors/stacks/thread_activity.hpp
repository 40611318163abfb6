#pragma once

// What the kernel says that one of this process's threads is doing.

#include <cstdint>
#include <optional>

namespace aco::stacks {

// Exact even for a thread that is on a CPU now. kNull if the thread has ended.
int64_t thread_cpu_ns(int32_t tid) noexcept;

// How long the calling thread has waited for a CPU so far. kNull if /proc does not tell.
int64_t own_queued_ns();

struct Activity {
  // On a CPU, or ready for one.
  bool is_running;
  // The address of the futex that it sleeps on, or 0 if it does not. Empty if that is unknown.
  std::optional<uintptr_t> futex;
};

// Empty if /proc does not tell.
std::optional<Activity> activity_of(int32_t tid);

// Whether this thread, which has run since `woke_ns`, got its CPU because that one fell asleep.
// False if /proc does not tell.
bool took_cpu_from(int32_t tid, int64_t woke_ns);

}  // namespace aco::stacks
