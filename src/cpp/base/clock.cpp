#include "base/clock.hpp"

#include "base/file.hpp"

namespace aco {
namespace {

constexpr int64_t kHorizon = kMillisecond;
// The rate is measured over a short time until it is known, and seldom from then on.
constexpr int64_t kFirstBaseline = 4 * kMillisecond;
constexpr int64_t kLaterBaseline = 250 * kMillisecond;
// A reading that took longer was interrupted, and its two clocks do not belong together.
constexpr uint64_t kLongestReadingTicks = 1000;

// The kernel offers this source only while the counters of all CPUs agree. A guest of KVM often
// uses kvm-clock all the same, which is computed from that counter.
bool kernel_uses_tsc() {
#if defined(__x86_64__)
  const std::string folder = "/sys/devices/system/clocksource/clocksource0/";
  const std::optional<std::string> current = read_file(folder + "current_clocksource");
  if (current != "kvm-clock\n") return current == "tsc\n";
  const std::string offered = " " + read_file(folder + "available_clocksource").value_or("");
  return offered.find(" tsc ") != offered.npos;
#else
  return false;
#endif
}

}  // namespace

FastClock::FastClock() : counter_trusted_(kernel_uses_tsc()) {}

[[gnu::hot]] int64_t FastClock::anchor() noexcept {
  if (!counter_trusted_) return boot_ns();
  const uint64_t before = ticks();
  const int64_t now = boot_ns();
  const uint64_t reading_ticks = ticks() - before;
  if (reading_ticks > kLongestReadingTicks) return now;
  anchor_ticks_ = before + reading_ticks / 2;
  anchor_ns_ = now;
  if (now - baseline_ns_ >= (horizon_ticks_ ? kLaterBaseline : kFirstBaseline)) measure_rate();
  return now;
}

void FastClock::measure_rate() noexcept {
  const uint64_t elapsed_ticks = anchor_ticks_ - baseline_ticks_;
  const auto elapsed = static_cast<__uint128_t>(anchor_ns_ - baseline_ns_);
  const auto rate = static_cast<uint64_t>((elapsed << kRateShift) / (elapsed_ticks | 1));
  // Two estimates in a row must agree, which rules out one taken across a suspend.
  const bool confirmed = (rate > rate_ ? rate - rate_ : rate_ - rate) < rate / 2000;
  rate_ = rate;
  horizon_ticks_ = confirmed ? (static_cast<uint64_t>(kHorizon) << kRateShift) / rate : 0;
  baseline_ticks_ = anchor_ticks_;
  baseline_ns_ = anchor_ns_;
}

}  // namespace aco
