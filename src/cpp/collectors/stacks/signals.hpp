#pragma once

// How the rest of a process calls on its stack samplers. Nothing here blocks or allocates.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace aco::stacks {

// Each is a count, and a sampler acts when it sees one change.
struct Signals {
  std::atomic<uint32_t> wakes = 0;  // Samplers sleep on this one.
  std::atomic<uint32_t> dumps = 0, segments = 0;
  // Set by a sampler that wants to be woken when a step begins.
  std::atomic<bool> parked = false;
};
inline Signals signals;

[[gnu::cold]] inline void wake_samplers() noexcept {
  signals.parked = false;
  ++signals.wakes;
  syscall(SYS_futex, &signals.wakes, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

// Has every thread and every open step sampled now.
inline void ask_for_all_stacks() noexcept {
  ++signals.dumps;
  wake_samplers();
}

// Older segments may be evicted from now on, so the stacks in use have to be defined again.
inline void note_new_segment() noexcept { ++signals.segments; }

}  // namespace aco::stacks
