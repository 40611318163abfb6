#include "daemon/engine/steps.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace aco::engine {
namespace {

constexpr size_t kRecentSteps = 256;
// A workload whose slow steps are routine has to exceed those too.
constexpr double kOverTail = 1.5;
// Over ten days. A client's word for a GPU time must not overflow a total.
constexpr int64_t kLongestDeviceTime = int64_t{1} << 50;
// As in analyze/pace.py: a step that waits for its GPU has two times that differ by microseconds.
constexpr double kLongerOnGpu = 1.02;
constexpr size_t kMostReasons = 16;

bool is_timed(const StepDeviceRecord& step) {
  return step.device_ns >= 0 && step.device_ns <= kLongestDeviceTime;
}

// As in govern/sla/limits.py, * stands for any text.
bool matches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == pattern.npos) return pattern == name;
  if (name.substr(0, star) != pattern.substr(0, star)) return false;
  for (name.remove_prefix(star);;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == pattern.npos) return ends_with(name, pattern);
    const size_t found = name.find(pattern.substr(0, star));
    if (found == name.npos) return false;
    name.remove_prefix(found + star);
  }
}

void add_to(Buckets& buckets, int64_t duration_ns, int64_t count) {
  const std::pair<int64_t, int64_t> empty = {bucket_of(duration_ns), 0};
  auto place = std::lower_bound(buckets.begin(), buckets.end(), empty);
  if (place == buckets.end() || place->first != empty.first) place = buckets.insert(place, empty);
  place->second += count;
}

}  // namespace

void Rollup::add(const StepRecord& step) {
  const int64_t duration = step.end_ns - step.start_ns;
  first_end_ns = std::min(first_end_ns, step.end_ns);
  last_end_ns = std::max(last_end_ns, step.end_ns);
  ++count;
  failed += step.error != kNoName;
  if (step.items != kNull) items = saturating_sum(items == kNull ? 0 : items, step.items);
  total_ns = saturating_sum(total_ns, duration);
  min_ns = std::min(min_ns, duration);
  if (duration > max_ns) {
    max_ns = duration;
    slowest_step_id = step.step_id;
  }
  add_to(buckets, duration, 1);
}

void Rollup::add(const StepDeviceRecord& step) {
  first_end_ns = std::min(first_end_ns, step.end_ns);
  last_end_ns = std::max(last_end_ns, step.end_ns);
  if (!is_timed(step)) {
    if (device_untimed.size() < kMostReasons || device_untimed.count(step.reason)) {
      ++device_untimed[step.reason];
    }
    return;
  }
  const int64_t stride = std::clamp(step.stride, 1, kLongestStride);
  ++device_timed;
  device_total_ns = saturating_sum(device_total_ns, step.device_ns * stride);
  add_to(device_buckets, step.device_ns, stride);
}

void Rollup::add(const MissedBucket& steps) {
  const int64_t mean_ns = steps.total_ns / steps.count;
  if (steps.by_gpu_time) {
    device_total_ns = saturating_sum(device_total_ns, steps.total_ns);
    return add_to(device_buckets, mean_ns, steps.count);
  }
  count += steps.count;
  failed += std::min(steps.failed, steps.count);
  if (steps.items > 0) items = saturating_sum(items == kNull ? 0 : items, steps.items);
  total_ns = saturating_sum(total_ns, steps.total_ns);
  min_ns = std::min(min_ns, mean_ns);
  max_ns = std::max(max_ns, mean_ns);
  add_to(buckets, mean_ns, steps.count);
}

Rollup& Rollups::of(NameId name, Names& names, const Limits& limits) {
  if (by_name_.size() < kMostNames || by_name_.count(name)) return by_name_[name];
  for (const std::string& pattern : limits.step_patterns) {
    if (matches(pattern, names[name])) return by_name_[names.intern(pattern)];
  }
  return by_name_[Names::kOthers];
}

void Rollups::add(const RecordBuffer& rows, Names& names, const Limits& limits) {
  NameId name = kNoName;
  Rollup* rollup = nullptr;
  const auto add_step = [&](const auto& step, int64_t) {
    if (std::exchange(name, step.name) != step.name || !rollup) rollup = &of(name, names, limits);
    rollup->add(step);
  };
  rows.for_each<StepRecord>(add_step);
  rows.for_each<StepDeviceRecord>(add_step);
}

void Rollups::write_to(RecordBuffer& rows) const {
  for (const auto& [name, rollup] : by_name_) {
    StepBucketRecord record = {rollup.first_end_ns,
                               rollup.last_end_ns,
                               0,
                               0,
                               rollup.failed,
                               rollup.items,
                               rollup.total_ns,
                               rollup.min_ns,
                               rollup.max_ns,
                               name};
    for (const auto& [bucket, count] : rollup.buckets) {
      record.bucket = bucket;
      record.count = count;
      rows.add(record);
      record.failed = record.items = record.total_ns = record.min_ns = record.max_ns = kNull;
    }
    int64_t timed = rollup.device_timed;
    for (const auto& [bucket, count] : rollup.device_buckets) {
      rows.add(StepDeviceBucketRecord{rollup.first_end_ns, rollup.last_end_ns, bucket, count,
                                      std::exchange(timed, kNull), name});
    }
  }
}

void OutlierFinder::Baseline::add(int64_t duration_ns, const Limits& limits) {
  if (recent.size() < kRecentSteps) recent.emplace_back();
  recent[seen++ % kRecentSteps] = duration_ns;
  if (seen >= review_at || seen == limits.outlier_warmup) review(limits);
}

void OutlierFinder::Baseline::review(const Limits& limits) {
  review_at = seen + std::clamp<uint64_t>(seen / 4, 1, kRecentSteps / 2);
  int64_t sorted[kRecentSteps];
  int64_t* const end = std::copy(recent.begin(), recent.end(), sorted);
  int64_t* const median = sorted + recent.size() / 2;
  // Not the very slowest, which may be earlier outliers or the first, cold steps.
  int64_t* const tail = std::max(median, end - std::min<size_t>(recent.size(), 4));
  std::nth_element(sorted, median, end);
  median_ns = *median;
  std::nth_element(median, tail, end);
  longest_ordinary_ns = static_cast<int64_t>(kOverTail * static_cast<double>(*tail));
  if (seen < limits.outlier_warmup) return;
  const double threshold =
      std::max({limits.outlier_factor * static_cast<double>(median_ns),
                static_cast<double>(longest_ordinary_ns),
                static_cast<double>(median_ns) + static_cast<double>(limits.outlier_min_ns)});
  threshold_ns = static_cast<int64_t>(std::min(threshold, 1e18));
}

OutlierFinder::Baselines& OutlierFinder::baselines_of(NameId name) {
  if (baselines_.size() >= Rollups::kMostNames && !baselines_.count(name)) {
    std::vector<std::pair<uint64_t, NameId>> by_use;
    for (auto& [known, each] : baselines_) {
      by_use.emplace_back(std::exchange(each.uses, each.uses / 2), known);
    }
    std::sort(by_use.begin(), by_use.end());
    by_use.resize(by_use.size() / 2);
    for (const auto& [uses, known] : by_use) baselines_.erase(known);
  }
  Baselines& found = baselines_[name];
  ++found.uses;
  return found;
}

int64_t OutlierFinder::longest_ordinary_ns(NameId name) const {
  const auto found = baselines_.find(name);
  return found == baselines_.end() ? 0 : found->second.host.longest_ordinary_ns;
}

std::optional<Outlier> OutlierFinder::add(const RecordBuffer& rows, const Limits& limits) {
  std::optional<Outlier> worst;
  const auto compare = [&](const auto& step, int64_t took_ns, const Baseline& usual, bool on_gpu) {
    if (took_ns - usual.threshold_ns <= (worst ? worst->took_ns - worst->threshold_ns : 0)) return;
    worst = {step.name, step.step_id,    step.start_ns,      step.end_ns,
             took_ns,   usual.median_ns, usual.threshold_ns, on_gpu};
  };
  rows.for_each<StepRecord>([&](const StepRecord& step, int64_t) {
    Baseline& usual = baselines_of(step.name).host;
    compare(step, step.end_ns - step.start_ns, usual, false);
    usual.add(step.end_ns - step.start_ns, limits);
  });
  rows.for_each<StepDeviceRecord>([&](const StepDeviceRecord& step, int64_t) {
    if (!is_timed(step)) return;
    Baseline& usual = baselines_of(step.name).device;
    const auto host_ns = static_cast<double>(step.end_ns - step.start_ns);
    if (static_cast<double>(step.device_ns) > kLongerOnGpu * host_ns) {
      compare(step, step.device_ns, usual, true);
    }
    usual.add(step.device_ns, limits);
  });
  return limits.outlier_factor > 0 ? worst : std::nullopt;
}

}  // namespace aco::engine
