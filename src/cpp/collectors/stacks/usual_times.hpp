#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "base/clock.hpp"
#include "core/ring/records.hpp"

namespace aco::stacks {

// A step that is late by less is not worth extra samples.
constexpr int64_t kLeastDelay = 8 * kMillisecond;
// How often the sampler looks for new steps: enough to find one in the middle of a fault of 50 ms.
constexpr int64_t kLookEvery = 33 * kMillisecond;

struct UsualTime {
  int64_t median_ns;
  int64_t late_ns;  // The age from which a step is sampled faster.
};

// How long the latest steps of each name took.
class UsualTimes {
 public:
  void add(NameId name, float duration_ns) {
    if (names_.size() == kMostNames && !names_.count(name)) names_.clear();
    Recent& recent = names_[name];
    recent.durations_ns[recent.count++ % kKept] = duration_ns;
  }

  // Empty until a few steps of that name have ended.
  std::optional<UsualTime> of(NameId name) {
    const auto found = names_.find(name);
    if (found == names_.end() || found->second.count < kFewest) return std::nullopt;
    Recent& recent = found->second;
    if (recent.count - recent.judged_at > std::min<uint64_t>(recent.count, 8 * kKept) / 8) {
      judge(recent);
    }
    return recent.usual;
  }

 private:
  static constexpr size_t kMostNames = 4096, kKept = 64, kFewest = 3;

  struct Recent {
    std::array<float, kKept> durations_ns;
    uint64_t count = 0, judged_at = 0;
    UsualTime usual = {};
  };

  static void judge(Recent& recent) {
    auto sorted = recent.durations_ns;
    const size_t count = std::min<uint64_t>(recent.count, kKept);
    std::sort(sorted.begin(), sorted.begin() + count);
    const auto median = static_cast<int64_t>(sorted[(count - 1) / 2]);
    const auto ninth_decile = static_cast<int64_t>(sorted[(count - 1) * 9 / 10]);
    // The upper limit keeps frequent faults from becoming usual.
    recent.usual = {median,
                    std::clamp(ninth_decile, median + kLeastDelay, 2 * median + kLeastDelay)};
    recent.judged_at = recent.count;
  }

  std::unordered_map<NameId, Recent> names_;
};

}  // namespace aco::stacks
