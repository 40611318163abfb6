#pragma once

// Totals and histograms of steps.

#include <map>
#include <optional>

#include "base/histogram.hpp"
#include "core/link/missed_steps.hpp"
#include "core/link/open_steps.hpp"
#include "core/link/protocol.hpp"
#include "daemon/engine/limits.hpp"
#include "daemon/engine/record_buffer.hpp"
#include "daemon/engine/step_facts.hpp"

namespace aco::engine {

using Buckets = std::vector<std::pair<int64_t, int64_t>>;  // Number, rising, and count.

// Whether it has a GPU time that can be believed.
bool is_timed(const StepDeviceRecord& step) noexcept;
bool is_sound(const TokenRecord& token) noexcept;

struct Times {
  void add(int64_t duration_ns, int64_t count = 1);
  Buckets buckets;
  int64_t total_ns = 0;
};

// A request that has ended, for goodput. The first two are kNull if unknown.
struct ServedRequest {
  int64_t ttft_ns, mean_gap_ns, duration_ns, output_tokens;
  bool failed;
};

// Of steps that yield tokens, or have a request's attributes.
struct ServingFigures {
  Times ttft, inter_token, queue;
  int64_t output_tokens = 0, prompt_tokens = 0, preemptions = 0;
  // If there are many, only the first of `request_count`.
  std::vector<ServedRequest> requests;
  int64_t request_count = 0;
};

// Totals and histograms of the steps of one name.
struct Rollup {
  void add(const StepRecord& step);
  void add(const StepDeviceRecord& step);
  void add(const TokenRecord& token);
  void add(const MissedBucket& steps);
  // Does nothing unless the facts are those of a request.
  void add_request(const StepRecord& step, const Facts& facts);
  void add_alike(const Shape& shape, int64_t step_id, int64_t duration_ns, bool by_gpu_time);
  ServingFigures& serving_figures() { return serving ? *serving : serving.emplace(); }

  int64_t first_end_ns = INT64_MAX, last_end_ns = 0;
  int64_t count = 0, failed = 0, items = kNull, total_ns = 0, min_ns = INT64_MAX, max_ns = -1;
  int64_t slowest_step_id = kNull;
  Buckets buckets;
  // GPU times come later than their steps. Each counts for its stride in the total and the buckets.
  int64_t device_timed = 0, device_total_ns = 0;
  Buckets device_buckets;
  std::map<NameId, int64_t> device_untimed;  // Steps that have no GPU time, by reason.

  std::optional<ServingFigures> serving;
  // Whether the steps differ in their shapes. Shifts are then looked for in `alike`, which has the
  // host's and the GPU's times for each class of shape.
  bool is_shaped = false;
  struct Alike {
    Buckets host, device;
    int64_t latest_step_id = kNull;
  };
  std::map<Shape, Alike> alike;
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

}  // namespace aco::engine
