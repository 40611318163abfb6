#pragma once

#include <map>
#include <tuple>

#include "core/drain/batch.hpp"
#include "core/ring/arena.hpp"
#include "core/ring/records.hpp"

namespace aco {

// The steps or tokens of one name in one bucket of the histogram.
struct MissedBucket {
  // For tokens, `items` is their number.
  enum Kind : uint32_t { kSteps, kGpuTimes, kFirstTokens, kLaterTokens, kKinds };

  int64_t total_ns, items;
  uint32_t count, failed, name, kind;
};

// One copy of the tally, in an arena's file. The buckets follow it. There are two copies, and the
// header's `missed_copy` names the whole one, so a writer may die at any instruction.
struct MissedTally {
  static constexpr size_t kMostBuckets = (kMissedCopyBytes - 64) / sizeof(MissedBucket);

  int64_t since_ns = 0;  // When the first steps were added.
  uint64_t last_batch = 0, bucket_count = 0;
};

// A histogram of the steps that went to a client's own session while aco-collect did not answer.
// It is kept in the arena, which the daemon has been handed, so the daemon's counters have no gap
// however the client ends. Only the arena's drainer may use this class.
class MissedSteps {
 public:
  // Goes on from what an earlier drainer left.
  explicit MissedSteps(const Arena& arena);

  // Counts nothing unless a daemon has the arena. A batch that comes twice is counted once.
  void add(const Batch& batch);
  bool empty() const noexcept { return buckets_.empty(); }
  void clear() noexcept;

 private:
  MissedBucket& bucket_for(NameId name, int64_t duration_ns, uint32_t kind);
  void save() noexcept;

  const Arena& arena_;
  MissedTally tally_;
  std::map<std::tuple<NameId, int64_t, uint32_t>, MissedBucket> buckets_;
};

}  // namespace aco
