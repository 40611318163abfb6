#pragma once

#include <deque>
#include <unordered_set>

#include "daemon/engine/known_stacks.hpp"
#include "daemon/engine/step_judge.hpp"

namespace aco::engine {

// What a rolling session keeps of spans and stacks: their sums for each interval, the samples of
// slow and overdue steps, and the definitions of the stacks that those refer to.
class RollingDetail {
 public:
  // As in spool/rollups.py.
  static constexpr int64_t kIntervalNs = 10 * kSecond;

  explicit RollingDetail(const Names& names) : names_(names) {}

  void add(const RecordBuffer& rows);
  // Keeps the samples that these steps have had, and those that come late.
  void keep_samples_of(const std::vector<SlowStep>& steps);
  // The same for as long as these are open, in place of the steps of the last call.
  void keep_samples_of(const OpenSteps::ById& overdue);

  // Closes the sums of the intervals that ended by then.
  void close_sums(int64_t until_ns);
  // The rows that are ready to be written. They are then forgotten.
  RecordBuffer take_rows() noexcept { return std::exchange(ready_, {}); }
  // For a new session, or one that has lost rows: definitions will be written again.
  void forget_written() noexcept { written_.clear(); }

  const KnownStacks& stacks() const noexcept { return stacks_; }
  KnownStacks& stacks() noexcept { return stacks_; }
  size_t size_bytes() const noexcept;
  void limit_to(size_t most_bytes) noexcept;

 private:
  struct Recent {
    StackSampleRecord sample;
    bool is_kept;
  };
  using StackKey = std::tuple<int64_t, int64_t, NameId, NameId, NameId, int32_t>;

  void add_spans(const RecordBuffer& rows);
  void add_sample(const StackSampleRecord& sample);
  bool explains(const StackSampleRecord& sample, const SlowStep& step) const noexcept;
  bool explains_overdue(const StackSampleRecord& sample) const noexcept;
  void keep(Recent& recent);
  void define_once(int64_t stack_id);

  const Names& names_;
  KnownStacks stacks_;
  RecordBuffer ready_;
  // Both begin with the number of the interval.
  std::map<std::pair<int64_t, NameId>, Rollup> span_sums_;
  std::map<StackKey, StackRollupRecord> stack_sums_;
  size_t most_entries_ = 8192, span_buckets_ = 0;

  std::deque<Recent> recent_;
  std::deque<SlowStep> slow_;
  std::unordered_set<int64_t> overdue_;
  int64_t overdue_since_ns_ = INT64_MAX;
  KnownStacks::Written written_;
  // Stacks that the session refers to, and the client has not defined yet.
  std::unordered_set<int64_t> wanted_;
};

}  // namespace aco::engine
