#pragma once

#include <utility>

#include "base/clock.hpp"
#include "base/null.hpp"
#include "collectors/stacks/thread_activity.hpp"

namespace aco::stacks {

// Tells why the sampler's thread woke late. If it was not waiting for a CPU, it was stopped: by a
// signal, a debugger, the cgroup freezer or the hypervisor.
class OwnDelays {
 public:
  static constexpr int64_t kShortestStop = 5 * kMillisecond;

  // Call it at every wake. Returns the part of `late_ns` that was certainly no wait for a CPU.
  int64_t unexplained_ns(int64_t late_ns) {
    // The kernel has only the sum of the waits. It is read often enough for short ones to stay
    // small.
    if (++wakes_ % kWakesInReading != 0 && late_ns < kShortestStop / 2) return 0;
    const int64_t before_ns = std::exchange(queued_ns_, own_queued_ns());
    return before_ns == kNull || queued_ns_ == kNull ? 0 : late_ns - (queued_ns_ - before_ns);
  }

 private:
  static constexpr size_t kWakesInReading = 32;

  size_t wakes_ = 0;
  int64_t queued_ns_ = own_queued_ns();
};

}  // namespace aco::stacks
