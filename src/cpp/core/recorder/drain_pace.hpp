#pragma once

#include <algorithm>
#include <utility>

#include "base/clock.hpp"
#include "core/ring/arena.hpp"

namespace aco {

// Decides when a recorder's drain looks at the rings. Under a light load it sleeps until its next
// write is due, and the writer that begins a burst wakes it. During a burst and for a while after,
// since bursts come together, it polls, so that writers need make no more system calls.
class DrainPace {
 public:
  static constexpr int64_t kBusyPoll = 3 * kMillisecond;

  DrainPace(const Arena& arena, int64_t now_ns) : arena_(arena), looked_ns_(now_ns) {}

  // So many pages are worth a batch of their own.
  size_t batch_pages() const noexcept { return std::min(kBusyPages, arena_.page_count() / 8); }

  // Sleeps until `until_ns` at most. `rung` is the bell's count from before the caller last looked
  // for work. A steady load may fill a quarter of the rings before it counts as a burst.
  void sleep(int64_t until_ns, uint32_t rung, bool is_steady) noexcept {
    ArenaHeader& header = arena_.header();
    const size_t pages = arena_.page_count();
    const bool is_busy = looked_ns_ < busy_until_ns_;
    const uint64_t alarm = claims_ + (is_busy     ? pages / 2
                                      : is_steady ? pages / 4
                                                  : std::min(kAlarmPages, pages / 8));
    arena_.ring_at_claim(alarm);
    if (is_busy) until_ns = std::min(until_ns, boot_ns() + kBusyPoll);
    if (header.claims < alarm) header.bell.wait_until(until_ns, rung);
    arena_.ring_at_claim(UINT64_MAX);

    const int64_t now = boot_ns();
    const int64_t elapsed_ns = std::max(now - std::exchange(looked_ns_, now), kBusyWithin);
    const uint64_t before = std::exchange(claims_, header.claims);
    const uint64_t many = is_steady ? pages / 4 : batch_pages();
    if ((claims_ - before) * kBusyWithin >= many * static_cast<uint64_t>(elapsed_ns)) {
      busy_until_ns_ = now + kStayBusy;
    }
  }

 private:
  // A burst fills this many pages within this time.
  static constexpr size_t kBusyPages = 16;
  static constexpr int64_t kBusyWithin = 50 * kMillisecond;
  static constexpr int64_t kStayBusy = kSecond;
  // About 4,000 spans, for which one system call is a small price.
  static constexpr size_t kAlarmPages = 64;

  const Arena& arena_;
  int64_t looked_ns_, busy_until_ns_ = 0;
  uint64_t claims_ = 0;  // When it last looked.
};

}  // namespace aco
