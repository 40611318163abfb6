#pragma once

#include <time.h>

#include <cstdint>

#if defined(__x86_64__)
#include <x86intrin.h>
#endif

namespace aco {

constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kSecond = 1'000'000'000;

inline int64_t read_clock_ns(clockid_t clock) noexcept {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

inline int64_t boot_ns() noexcept { return read_clock_ns(CLOCK_BOOTTIME); }

// CLOCK_BOOTTIME at the price of one counter read. It extrapolates for at most a millisecond
// from a real reading, so records hold final nanoseconds and neither NTP slew nor a suspend can
// accumulate. Until the rate is known, or without a trusted counter, every reading is real.
// Never goes backwards. Not thread-safe: one thread, or one lock such as the GIL, owns it.
class FastClock {
 public:
  FastClock();

  [[gnu::always_inline]] int64_t now_ns() noexcept {
    const uint64_t elapsed = ticks() - anchor_ticks_;
    const int64_t now = __builtin_expect(elapsed < horizon_ticks_, 1)
                            ? anchor_ns_ + static_cast<int64_t>(elapsed * rate_ >> kRateShift)
                            : anchor();
    // A branch, so that what follows need not wait for the comparison.
    if (__builtin_expect_with_probability(now < latest_ns_, 0, 1.0)) return latest_ns_;
    return latest_ns_ = now;
  }

 private:
  static constexpr int kRateShift = 32;

  static uint64_t ticks() noexcept {
#if defined(__x86_64__)
    return __rdtsc();
#else
    return 0;
#endif
  }

  int64_t anchor() noexcept;
  void measure_rate() noexcept;

  uint64_t anchor_ticks_ = 0;
  uint64_t horizon_ticks_ = 0;
  int64_t anchor_ns_ = 0;
  uint64_t rate_ = 0;  // Nanoseconds a tick, fixed point.
  int64_t latest_ns_ = 0;
  uint64_t baseline_ticks_ = 0;
  int64_t baseline_ns_ = 0;
  bool counter_trusted_;
};

}  // namespace aco
