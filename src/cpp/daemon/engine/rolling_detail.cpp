#include "daemon/engine/rolling_detail.hpp"

namespace aco::engine {
namespace {

// For the samples that come after their step has ended.
constexpr size_t kRememberedSlowSteps = 32;
// Samples are written in nearly the order of their ends.
constexpr int64_t kSampleDisorderNs = 2 * kSecond;
// Roughly, of an entry in each of the containers together.
constexpr size_t kBytesOfAnEntry = 256;

}  // namespace

void RollingDetail::add(const RecordBuffer& rows) {
  add_spans(rows);
  stacks_.add(rows);
  if (rows.count<StackFrameRecord>() || rows.count<StackFunctionRecord>()) {
    for (const int64_t id : std::exchange(wanted_, {})) define_once(id);
  }
  rows.for_each<StackSampleRecord>([&](const auto& sample, int64_t) { add_sample(sample); });
}

void RollingDetail::add_spans(const RecordBuffer& rows) {
  std::pair<int64_t, NameId> key;
  Rollup* sum = nullptr;
  rows.for_each<SpanRecord>([&](const SpanRecord& span, int64_t) {
    const std::pair own = {span.end_ns / kIntervalNs, span.name};
    if (span_sums_.size() >= most_entries_ / 8 || span_buckets_ >= 8 * most_entries_) {
      // Early, since readers add up the rows of an interval anyway.
      close_sums(INT64_MAX);
      sum = nullptr;
    }
    if (!sum || own != key) sum = &span_sums_[key = own];
    const size_t buckets = sum->buckets.size();
    sum->add(StepRecord{span.start_ns, span.end_ns, kNull, kNull, span.name, span.error});
    span_buckets_ += sum->buckets.size() - buckets;
  });
}

void RollingDetail::add_sample(const StackSampleRecord& sample) {
  if (stack_sums_.size() >= most_entries_ / 2) close_sums(INT64_MAX);
  const StackRollupRecord empty = {
      sample.start_ns, sample.end_ns, sample.stack_id, 0, 0, sample.step_name,
      sample.state,    sample.role,   sample.holds_gil};
  const StackKey key = {sample.end_ns / kIntervalNs,
                        sample.stack_id,
                        sample.step_name,
                        sample.state,
                        sample.role,
                        sample.holds_gil};
  StackRollupRecord& sum = stack_sums_.try_emplace(key, empty).first->second;
  sum.start_ns = std::min(sum.start_ns, sample.start_ns);
  sum.end_ns = std::max(sum.end_ns, sample.end_ns);
  sum.total_ns = saturating_sum(
      sum.total_ns, sample.weight_ns >= 0 ? sample.weight_ns : sample.end_ns - sample.start_ns);
  ++sum.samples;
  define_once(sample.stack_id);

  while (recent_.size() >= most_entries_) recent_.pop_front();
  Recent& recent = recent_.emplace_back(Recent{sample, false});
  if (explains_overdue(sample) || std::any_of(slow_.begin(), slow_.end(), [&](const auto& step) {
        return explains(sample, step);
      })) {
    keep(recent);
  }
}

// Its own samples, and those of whatever may have held it up.
bool RollingDetail::explains(const StackSampleRecord& sample, const SlowStep& step) const noexcept {
  if (sample.step_id == step.step_id) return true;
  return sample.end_ns > step.start_ns && sample.start_ns < step.end_ns &&
         (sample.holds_gil == 1 || names_[sample.role] != "step");
}

bool RollingDetail::explains_overdue(const StackSampleRecord& sample) const noexcept {
  return overdue_.count(sample.step_id) ||
         (sample.end_ns > overdue_since_ns_ && names_[sample.role] != "step");
}

void RollingDetail::keep(Recent& recent) {
  if (std::exchange(recent.is_kept, true)) return;
  ready_.add(recent.sample);
  define_once(recent.sample.stack_id);
}

void RollingDetail::keep_samples_of(const std::vector<SlowStep>& steps) {
  for (const SlowStep& step : steps) {
    for (auto recent = recent_.rbegin(); recent != recent_.rend(); ++recent) {
      if (recent->sample.end_ns < step.start_ns - kSampleDisorderNs) break;
      if (explains(recent->sample, step)) keep(*recent);
    }
    slow_.push_back(step);
    if (slow_.size() > kRememberedSlowSteps) slow_.pop_front();
  }
}

void RollingDetail::keep_samples_of(const OpenSteps::ById& overdue) {
  const auto before = std::exchange(overdue_, {});
  overdue_since_ns_ = INT64_MAX;
  bool has_new = false;
  for (const auto& [id, step] : overdue) {
    overdue_.insert(id);
    overdue_since_ns_ = std::min(overdue_since_ns_, step.record.start_ns);
    has_new |= !before.count(id);
  }
  if (!has_new) return;
  for (Recent& recent : recent_) {
    if (explains_overdue(recent.sample)) keep(recent);
  }
}

void RollingDetail::define_once(int64_t stack_id) {
  // Never in the middle of a write, or a client could have the same definitions fill the memory.
  if (written_.size() >= 4 * most_entries_ && !ready_.count<StackFrameRecord>()) written_.clear();
  if (stacks_.define(stack_id, written_, ready_)) return;
  if (wanted_.size() >= most_entries_ / 8) wanted_.erase(wanted_.begin());
  wanted_.insert(stack_id);
}

void RollingDetail::close_sums(int64_t until_ns) {
  const int64_t first_open = until_ns / kIntervalNs;
  for (auto entry = span_sums_.begin();
       entry != span_sums_.end() && entry->first.first < first_open;
       entry = span_sums_.erase(entry)) {
    const Rollup& sum = entry->second;
    SpanBucketRecord record = {sum.first_end_ns,   sum.last_end_ns, 0,          0,
                               sum.failed,         sum.total_ns,    sum.min_ns, sum.max_ns,
                               entry->first.second};
    for (const auto& [bucket, count] : sum.buckets) {
      record.bucket = bucket;
      record.count = count;
      ready_.add(record);
      record.failed = record.total_ns = record.min_ns = record.max_ns = kNull;
    }
    span_buckets_ -= sum.buckets.size();
  }
  for (auto entry = stack_sums_.begin();
       entry != stack_sums_.end() && std::get<0>(entry->first) < first_open;
       entry = stack_sums_.erase(entry)) {
    ready_.add(entry->second);
    define_once(entry->second.stack_id);
  }
}

size_t RollingDetail::size_bytes() const noexcept {
  return stacks_.size_bytes() + recent_.size() * sizeof(Recent) +
         (span_sums_.size() + stack_sums_.size()) * kBytesOfAnEntry +
         (span_buckets_ + 2 * (written_.size() + wanted_.size())) * sizeof(Buckets::value_type);
}

void RollingDetail::limit_to(size_t most_bytes) noexcept {
  stacks_.most_bytes = most_bytes / 3 * 2;
  most_entries_ = std::max<size_t>(most_bytes / 3 / kBytesOfAnEntry, 64);
}

}  // namespace aco::engine
