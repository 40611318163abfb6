#include "daemon/engine/baselines.hpp"

#include <algorithm>
#include <utility>

namespace aco::engine {
namespace {

constexpr size_t kRecentSteps = 256, kMostBaselineNames = 1024, kMostPhases = 8;
// A workload whose slow steps are routine has to exceed those too.
constexpr double kOverTail = 1.5;
// Steps are alike if no size differs by more than this factor. If few are, the nearest count.
constexpr float kAlike = 1.5f;
constexpr size_t kFewestAlike = 12;

int64_t times(int64_t duration_ns, double factor) noexcept {
  return static_cast<int64_t>(std::min(static_cast<double>(duration_ns) * factor, 1e18));
}

// It reorders the durations.
Usual usual_of(int64_t* durations, size_t count, uint64_t seen) {
  int64_t* const end = durations + count;
  int64_t* const median = durations + count / 2;
  // Not the very slowest, which may be earlier outliers or the first, cold steps.
  const size_t from_end = std::min<size_t>({count, 4, count == seen ? 4 : 1 + count / 16});
  int64_t* const tail = std::max(median, end - from_end);
  std::nth_element(durations, median, end);
  const int64_t median_ns = *median;
  std::nth_element(median, tail, end);
  return {median_ns, times(*tail, kOverTail), seen};
}

struct Difference {
  float apart = 1;   // The largest factor by which a size differs, either way.
  float larger = 1;  // The largest factor by which one of `ours` is the larger.
};

Difference between(const Shape::Sizes& ours, const Shape::Sizes& theirs) noexcept {
  Difference found;
  for (size_t size = 0; size < ours.size(); ++size) {
    if (ours[size] == 0 || theirs[size] == 0) continue;
    const float ratio = ours[size] / theirs[size];
    found.larger = std::max(found.larger, ratio);
    found.apart = std::max({found.apart, ratio, 1 / ratio});
  }
  return found;
}

}  // namespace

void Baseline::add(int64_t duration_ns, const Shape::Sizes& sizes) {
  if (seen_ == 0) first_sizes_ = sizes;
  if (sizes_.empty() && sizes != first_sizes_) sizes_.assign(recent_.size(), first_sizes_);
  if (recent_.size() < kRecentSteps) {
    recent_.emplace_back();
    if (!sizes_.empty()) sizes_.emplace_back();
  }
  if (!sizes_.empty()) sizes_[seen_ % kRecentSteps] = sizes;
  recent_[seen_++ % kRecentSteps] = duration_ns;
  fastest_ns_ = std::min(fastest_ns_, duration_ns);
  if (seen_ >= review_at_) review();
}

void Baseline::review() {
  review_at_ = seen_ + std::clamp<uint64_t>(seen_ / 8, 1, kRecentSteps / 2);
  int64_t durations[kRecentSteps];
  std::copy(recent_.begin(), recent_.end(), durations);
  fastest_ns_ = *std::min_element(recent_.begin(), recent_.end());
  usual_ = usual_of(durations, recent_.size(), seen_);
}

// A step that is some times larger than another may take that many times as long, and a smaller
// one as long. That is an upper bound for any cost that is a constant plus a price for each size.
Usual Baseline::usual_for(const Shape::Sizes& sizes) const {
  if (sizes_.empty()) {
    const double larger = between(sizes, first_sizes_).larger;
    return {times(usual_.median_ns, larger), times(usual_.longest_ordinary_ns, larger), seen_};
  }
  const size_t count = recent_.size();
  Difference differences[kRecentSteps];
  float apart[kRecentSteps];
  for (size_t step = 0; step < count; ++step) {
    apart[step] = (differences[step] = between(sizes, sizes_[step])).apart;
  }
  float* const furthest = apart + std::min(count, kFewestAlike) - 1;
  std::nth_element(apart, furthest, apart + count);
  int64_t durations[kRecentSteps];
  size_t alike = 0;
  for (size_t step = 0; step < count; ++step) {
    if (differences[step].apart > std::max(*furthest, kAlike)) continue;
    durations[alike++] = times(recent_[step], differences[step].larger);
  }
  return usual_of(durations, alike, seen_);
}

size_t Baseline::size_bytes() const noexcept {
  return sizeof *this + recent_.capacity() * sizeof(int64_t) +
         sizes_.capacity() * sizeof(Shape::Sizes);
}

NameBaselines::OfPhase& NameBaselines::of(const Shape::Phase& phase) {
  for (OfPhase& each : phases) {
    if (each.phase == phase) return each;
  }
  if (phases.size() < kMostPhases) phases.push_back({phase, {}, {}});
  return phases.back();
}

Usual NameBaselines::usual_for(const Shape& shape) const {
  Usual slowest;
  for (const OfPhase& each : phases) {
    const Usual usual = each.host.usual_for(shape.sizes);
    if (shape.phase[0] && each.phase == shape.phase) return usual;
    if (usual.longest_ordinary_ns >= slowest.longest_ordinary_ns) slowest = usual;
  }
  // The first step of a phase is like no other.
  return shape.phase[0] && phases.size() < kMostPhases ? Usual() : slowest;
}

int64_t NameBaselines::longest_ordinary_ns() const noexcept {
  int64_t longest_ns = 0;
  for (const OfPhase& each : phases) {
    longest_ns = std::max(longest_ns, each.host.overall().longest_ordinary_ns);
  }
  return longest_ns;
}

NameBaselines& Baselines::of(NameId name) {
  if (by_name_.size() >= kMostBaselineNames && !by_name_.count(name)) forget_half();
  NameBaselines& found = by_name_[name];
  ++found.uses;
  return found;
}

const NameBaselines* Baselines::find(NameId name) const noexcept {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &found->second;
}

Usual Baselines::of_all_names() const noexcept {
  Usual all;
  for (const auto& [name, each] : by_name_) {
    all.longest_ordinary_ns = std::max(all.longest_ordinary_ns, each.longest_ordinary_ns());
    for (const auto& phase : each.phases) all.seen += phase.host.overall().seen;
  }
  return all;
}

void Baselines::forget_half() {
  std::vector<std::pair<uint64_t, NameId>> by_use;
  for (auto& [name, each] : by_name_) {
    by_use.emplace_back(std::exchange(each.uses, each.uses / 2), name);
  }
  std::sort(by_use.begin(), by_use.end());
  by_use.resize(by_use.size() / 2);
  for (const auto& [uses, name] : by_use) by_name_.erase(name);
}

size_t Baselines::size_bytes() const noexcept {
  size_t total = 0;
  for (const auto& [name, each] : by_name_) {
    total += each.silence.size_bytes();
    for (const auto& phase : each.phases)
      total += phase.host.size_bytes() + phase.device.size_bytes();
  }
  return total;
}

}  // namespace aco::engine
