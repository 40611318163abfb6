#include "core/link/missed_steps.hpp"

#include <algorithm>
#include <cstring>

#include "base/clock.hpp"
#include "base/histogram.hpp"

namespace aco {
namespace {

// Past this, new buckets have no name, and are kWider times as wide, so that all durations fit.
constexpr size_t kMostNamedBuckets = 4096;
constexpr int64_t kWider = 16;
static_assert(kMostNamedBuckets + MissedBucket::kKinds * (bucket_of(INT64_MAX) / kWider + 1) <=
              MissedTally::kMostBuckets);
// A bucket stops here, so that its count cannot wrap.
constexpr uint32_t kFull = uint32_t{1} << 31;

}  // namespace

MissedSteps::MissedSteps(const Arena& arena) : arena_(arena) {
  const uint32_t copy = arena.header().missed_copy;
  const std::byte* bytes = arena.missed_copy(copy, sizeof tally_);
  if (!bytes) return;
  std::memcpy(&tally_, bytes, sizeof tally_);
  const size_t count = std::min<size_t>(tally_.bucket_count, MissedTally::kMostBuckets);
  if (!arena.missed_copy(copy, sizeof tally_ + count * sizeof(MissedBucket))) return;
  for (size_t index = 0; index < count; ++index) {
    MissedBucket saved;
    std::memcpy(&saved, bytes + sizeof tally_ + index * sizeof saved, sizeof saved);
    if (saved.count == 0 || saved.total_ns < 0) continue;
    const int64_t number = bucket_of(saved.total_ns / saved.count);
    buckets_[{saved.name, saved.name ? number : number / kWider, saved.kind}] = saved;
  }
}

MissedBucket& MissedSteps::bucket_for(NameId name, int64_t duration_ns, uint32_t kind) {
  int64_t number = bucket_of(duration_ns);
  if (buckets_.size() >= kMostNamedBuckets && !buckets_.count({name, number, kind})) {
    name = kNoName;
  }
  if (name == kNoName) number /= kWider;
  const MissedBucket empty = {0, 0, 0, 0, name, kind};
  return buckets_.try_emplace({name, number, kind}, empty).first->second;
}

void MissedSteps::add(const Batch& batch) {
  const bool has_steps = batch.rows[index_of(Table::Steps)] ||
                         batch.rows[index_of(Table::StepDeviceTimes)] ||
                         batch.rows[index_of(Table::Tokens)];
  if (!has_steps || arena_.header().offered_as == 0 || batch.number <= tally_.last_batch) return;
  if (buckets_.empty()) tally_.since_ns = boot_ns();
  tally_.last_batch = batch.number;
  batch.for_each<StepRecord>([&](const StepRecord& step, int64_t) {
    const int64_t duration_ns =
        step.start_ns >= 0 && step.end_ns > step.start_ns ? step.end_ns - step.start_ns : 0;
    MissedBucket& bucket = bucket_for(step.name, duration_ns, MissedBucket::kSteps);
    if (bucket.count >= kFull) return;
    ++bucket.count;
    bucket.failed += step.error != kNoName;
    bucket.total_ns = saturating_sum(bucket.total_ns, duration_ns);
    if (step.items > 0) bucket.items = saturating_sum(bucket.items, step.items);
  });
  batch.for_each<StepDeviceRecord>([&](const StepDeviceRecord& step, int64_t) {
    if (step.device_ns < 0 || step.device_ns > INT64_MAX / kLongestStride) return;
    MissedBucket& bucket = bucket_for(step.name, step.device_ns, MissedBucket::kGpuTimes);
    if (bucket.count >= kFull) return;
    const int32_t stride = std::clamp(step.stride, 1, kLongestStride);
    bucket.count += static_cast<uint32_t>(stride);
    bucket.total_ns = saturating_sum(bucket.total_ns, step.device_ns * stride);
  });
  batch.for_each<TokenRecord>([&](const TokenRecord& token, int64_t) {
    if (token.gap_ns < 0 || token.count <= 0 || token.count >= kFull) return;
    const bool is_first = token.position == 0;
    const int64_t count = is_first ? 1 : token.count;
    MissedBucket& bucket =
        bucket_for(token.name, token.gap_ns / count,
                   is_first ? MissedBucket::kFirstTokens : MissedBucket::kLaterTokens);
    if (bucket.count >= kFull) return;
    bucket.count += static_cast<uint32_t>(count);
    bucket.total_ns = saturating_sum(bucket.total_ns, token.gap_ns);
    bucket.items = saturating_sum(bucket.items, token.count);
  });
  save();
}

void MissedSteps::save() noexcept {
  tally_.bucket_count = std::min(buckets_.size(), MissedTally::kMostBuckets);
  const uint32_t other = arena_.header().missed_copy == 1 ? 2 : 1;
  std::byte* next =
      arena_.missed_copy(other, sizeof tally_ + tally_.bucket_count * sizeof(MissedBucket));
  // Shared memory is full. The next batch tries again.
  if (!next) return;
  std::memcpy(next, &tally_, sizeof tally_);
  next += sizeof tally_;
  auto bucket = buckets_.begin();
  for (size_t left = tally_.bucket_count; left > 0; --left, next += sizeof(MissedBucket)) {
    std::memcpy(next, &(bucket++)->second, sizeof(MissedBucket));
  }
  // Release: whoever sees the number sees the whole copy.
  arena_.header().missed_copy.store(other, std::memory_order_release);
}

void MissedSteps::clear() noexcept {
  arena_.header().missed_copy = 0;
  buckets_.clear();
}

}  // namespace aco
