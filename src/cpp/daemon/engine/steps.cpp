#include "daemon/engine/steps.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace aco::engine {
namespace {

// Over ten days. A client's word for a time or a count must not overflow a total.
constexpr int64_t kLongestTime = int64_t{1} << 50, kMostTokensAtOnce = int64_t{1} << 30;
constexpr size_t kMostReasons = 16, kMostClasses = 64, kMostRequests = 2048;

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

bool is_timed(const StepDeviceRecord& step) noexcept {
  return step.device_ns >= 0 && step.device_ns <= kLongestTime;
}

bool is_sound(const TokenRecord& token) noexcept {
  return token.count > 0 && token.count <= kMostTokensAtOnce && token.position >= 0 &&
         token.gap_ns >= 0 && token.gap_ns <= kLongestTime;
}

void Times::add(int64_t duration_ns, int64_t count) {
  add_to(buckets, duration_ns / count, count);
  total_ns = saturating_sum(total_ns, duration_ns);
}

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

// As in analyze/serving, tokens that came together share the gap before them.
void Rollup::add(const TokenRecord& token) {
  if (!is_sound(token)) return;
  first_end_ns = std::min(first_end_ns, token.start_ns);
  last_end_ns = std::max(last_end_ns, token.start_ns);
  ServingFigures& figures = serving_figures();
  figures.output_tokens = saturating_sum(figures.output_tokens, token.count);
  if (token.position == 0) return figures.ttft.add(token.gap_ns);
  figures.inter_token.add(token.gap_ns, token.count);
}

void Rollup::add_request(const StepRecord& step, const Facts& facts) {
  if (facts.tokens == 0 && facts.output_tokens == kNull && facts.ttft_ns == kNull &&
      facts.queue_ns == kNull && !facts.is_run_by_engine) {
    return;
  }
  ServingFigures& figures = serving_figures();
  const auto add_count = [](int64_t& total, int64_t more) {
    if (more > 0) total = saturating_sum(total, more);
  };
  add_count(figures.prompt_tokens, facts.prompt_tokens);
  add_count(figures.preemptions, facts.preemptions);
  if (facts.queue_ns != kNull) figures.queue.add(facts.queue_ns);
  ServedRequest request = {facts.first_gap_ns, kNull, step.end_ns - step.start_ns, facts.tokens,
                           step.error != kNoName};
  int64_t later_tokens = facts.tokens - facts.first_tokens, later_ns = facts.later_gaps_ns;
  // Without rows of tokens, the attributes stand in.
  if (facts.tokens == 0) {
    request.ttft_ns = facts.ttft_ns;
    request.output_tokens = std::max<int64_t>(facts.output_tokens, 0);
    add_count(figures.output_tokens, facts.output_tokens);
    if (facts.ttft_ns != kNull) {
      figures.ttft.add(facts.ttft_ns);
      later_tokens = request.output_tokens - 1;
      later_ns = std::max<int64_t>(request.duration_ns - facts.ttft_ns, 0);
    }
  }
  if (later_tokens > 0) request.mean_gap_ns = later_ns / later_tokens;
  ++figures.request_count;
  if (figures.requests.size() < kMostRequests) figures.requests.push_back(request);
}

void Rollup::add_alike(const Shape& shape, int64_t step_id, int64_t duration_ns, bool by_gpu_time) {
  const Shape least = shape.rounded();
  if (alike.size() >= kMostClasses && !alike.count(least)) return;
  auto& [host, device, latest_step_id] = alike[least];
  latest_step_id = step_id;
  add_to(by_gpu_time ? device : host, duration_ns, 1);
}

void Rollup::add(const MissedBucket& steps) {
  const int64_t mean_ns = steps.total_ns / steps.count;
  if (steps.kind == MissedBucket::kFirstTokens || steps.kind == MissedBucket::kLaterTokens) {
    ServingFigures& figures = serving_figures();
    if (steps.items > 0) figures.output_tokens = saturating_sum(figures.output_tokens, steps.items);
    Times& times = steps.kind == MissedBucket::kFirstTokens ? figures.ttft : figures.inter_token;
    return times.add(steps.total_ns, steps.count);
  }
  if (steps.kind == MissedBucket::kGpuTimes) {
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
  rows.for_each<TokenRecord>(add_step);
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

}  // namespace aco::engine
