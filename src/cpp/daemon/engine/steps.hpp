#pragma once

// What is worked out from each step as it passes.

#include <map>
#include <optional>

#include "base/histogram.hpp"
#include "core/link/missed_steps.hpp"
#include "core/link/open_steps.hpp"
#include "core/link/protocol.hpp"
#include "daemon/engine/limits.hpp"
#include "daemon/engine/record_buffer.hpp"

namespace aco::engine {

using Buckets = std::vector<std::pair<int64_t, int64_t>>;  // Number, rising, and count.

// Totals and histograms of the steps of one name.
struct Rollup {
  void add(const StepRecord& step);
  void add(const StepDeviceRecord& step);
  void add(const MissedBucket& steps);

  int64_t first_end_ns = INT64_MAX, last_end_ns = 0;
  int64_t count = 0, failed = 0, items = kNull, total_ns = 0, min_ns = INT64_MAX, max_ns = -1;
  int64_t slowest_step_id = kNull;
  Buckets buckets;
  // GPU times come later than their steps. Each counts for its stride in the total and the buckets.
  int64_t device_timed = 0, device_total_ns = 0;
  Buckets device_buckets;
  std::map<NameId, int64_t> device_untimed;  // Steps that have no GPU time, by reason.
};

// A Rollup for each step name. Past kMostNames between two calls of take(), a name is counted under
// the narrowest of the SLA's patterns that matches it, so that its limits still apply, or else
// under Names::kOthers.
class Rollups {
 public:
  static constexpr size_t kMostNames = 1024;

  void add(const RecordBuffer& rows, Names& names, const Limits& limits);
  Rollup& of(NameId name, Names& names, const Limits& limits);
  bool empty() const noexcept { return by_name_.empty(); }
  std::map<NameId, Rollup> take() noexcept { return std::exchange(by_name_, {}); }
  // As StepBucketRecords and StepDeviceBucketRecords.
  void write_to(RecordBuffer& rows) const;

 private:
  std::map<NameId, Rollup> by_name_;
};

struct Outlier {
  NameId name;
  int64_t step_id, start_ns, end_ns;
  // These are GPU times if `by_gpu_time`.
  int64_t took_ns, median_ns, threshold_ns;
  bool by_gpu_time;
};

// Compares each step's host time and GPU time with the latest few hundred of its name, so a lasting
// change soon counts as normal.
class OutlierFinder {
 public:
  // The one that is furthest over its threshold, if any is.
  std::optional<Outlier> add(const RecordBuffer& rows, const Limits& limits);
  // A step of that name which takes longer than this is not an ordinary one. 0 for a new name.
  int64_t longest_ordinary_ns(NameId name) const;

 private:
  struct Baseline {
    std::vector<int64_t> recent;
    uint64_t seen = 0, review_at = 0;
    int64_t median_ns = 0, longest_ordinary_ns = 0, threshold_ns = INT64_MAX;
    void add(int64_t duration_ns, const Limits& limits);
    void review(const Limits& limits);
  };
  struct Baselines {
    Baseline host, device;
    uint64_t uses = 0;
  };

  // Makes room for a new name by forgetting the half that were used least of late.
  Baselines& baselines_of(NameId name);

  std::map<NameId, Baselines> baselines_;
};

}  // namespace aco::engine
