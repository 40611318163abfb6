#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace aco::stacks {

// Holds a sampler's thread to a share of a core. What it saves up is kept for overdue steps:
// routine samples slow down as soon as a little of that is gone.
class CpuBudget {
 public:
  explicit CpuBudget(int64_t now_ns) noexcept : updated_ns_(now_ns) {}

  // `cpu_ns` is all that the thread has been charged so far.
  void update(int64_t now_ns, int64_t cpu_ns, double share) noexcept {
    share_ = share;
    const double earned = share * static_cast<double>(now_ns - updated_ns_);
    credit_ns_ = std::min(credit_ns_ + earned - static_cast<double>(cpu_ns - cpu_ns_), kMostCredit);
    updated_ns_ = now_ns;
    cpu_ns_ = cpu_ns;
  }

  // By how much to stretch the periods of routine samples, and of those of overdue steps.
  double routine_stretch() const noexcept { return stretch(0.9, 0.6, 5) * stretch(0.6, 0.3, 6); }
  double overdue_stretch() const noexcept { return stretch(0.3, 0, 8); }
  // How long to do nothing at all.
  int64_t debt_ns() const noexcept {
    return credit_ns_ >= 0 ? 0 : static_cast<int64_t>(std::min(-credit_ns_ / share_, 2e9));
  }

 private:
  static constexpr double kMostCredit = 100 * kMillisecond;

  // Rises from 1 to `most` as the credit falls from one share of its limit to the other.
  double stretch(double from, double to, double most) const noexcept {
    return 1 + (most - 1) * std::clamp((from - credit_ns_ / kMostCredit) / (from - to), 0.0, 1.0);
  }

  double credit_ns_ = kMostCredit, share_ = 1;
  int64_t updated_ns_, cpu_ns_ = 0;
};

}  // namespace aco::stacks
