#include "python/stacks/known_stacks.hpp"

#include <algorithm>

#include "collectors/stacks/book.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostPaths = 1 << 15;
// A torn path needs its callee to be running at one read, and its caller to be elsewhere at
// another. In the worst loop each is so for half of the time, and a quarter of the readings agree.
// The odds of gaining this score are then 3 to the power of 12 against. A real loop gives far
// fewer.
constexpr int kEnough = 12, kLowestScore = -12, kConfirmed = kEnough + 1;
constexpr int kMostReadings = 40;

enum class Named { No, OnThisLineOnly, OnSeveralLines };

// Whether the caller is at a call, on a line that names the callee.
Named find_name(const Frame& caller, const Frame& callee) noexcept {
  const Code& code = *caller.code;
  bool is_here = false, is_elsewhere = false, is_attribute = false;
  for (const Bytecode::Mention& mention : code.bytecode.mentions()) {
    if (mention.object != callee.code->name && mention.object != callee.code->address) continue;
    is_attribute |= mention.is_attribute;
    if (code.line_at(mention.instruction) != caller.line) {
      is_elsewhere = true;
    } else {
      is_here |=
          code.bytecode.can_run(caller.instruction, mention.instruction, callee.is_in_generator);
    }
  }
  // `a.run()` and `b.run()` may be different functions.
  if (!is_here || (is_elsewhere && is_attribute)) return Named::No;
  return is_elsewhere ? Named::OnSeveralLines : Named::OnThisLineOnly;
}

// Whether the source itself vouches for the call to the frame at `index`.
bool is_spelled_out(const Frames& frames, size_t index) noexcept {
  if (index + 1 == frames.size() || find_name(frames[index + 1], frames[index]) == Named::No) {
    return false;
  }
  // What its caller calls may depend on which line called that.
  return index + 2 == frames.size() ||
         find_name(frames[index + 2], frames[index + 1]) != Named::OnSeveralLines;
}

bool is_same_frame(const Frame& first, const Frame& second) noexcept {
  return first.address == second.address && first.code == second.code;
}

Frames::const_iterator find_frame(const Frames& frames, const Frame& wanted) noexcept {
  return std::find_if(frames.begin(), frames.end(),
                      [&](const Frame& frame) { return is_same_frame(frame, wanted); });
}

// How many of the outermost frames of `first` a later reading bears out.
size_t count_agreed(const Frames& first, const Frames& later) noexcept {
  if (later.empty()) return 0;
  auto ours = find_frame(first, later.back());
  auto theirs = later.end() - 1;
  if (ours == first.end()) {
    // The first reading was cut off at a depth that the later one went beyond.
    ours = first.end() - 1;
    theirs = find_frame(later, *ours);
    if (theirs == later.end() || first.size() < kDeepest) return 0;
  } else if (ours != first.end() - 1 && later.size() < kDeepest) {
    return 0;
  }
  while (ours != first.begin() && theirs != later.begin() && ours->line == theirs->line &&
         is_same_frame(ours[-1], theirs[-1])) {
    --ours;
    --theirs;
  }
  return static_cast<size_t>(first.end() - ours);
}

}  // namespace

size_t KnownStacks::look_up(const Frames& frames) {
  if (scores_.size() > kMostPaths) scores_.clear();
  paths_.clear();
  // A stack that was cut off says nothing of where stacks begin.
  int64_t path = frames.size() == kDeepest, line = 0;
  for (auto frame = frames.rbegin(); frame != frames.rend(); line = frame++->line) {
    paths_.push_back(path = hash_ids(path, line, frame->code->function.function_id));
  }
  // A path is confirmed only after those of its callers.
  const auto innermost = std::find_if(paths_.rbegin(), paths_.rend(), [&](int64_t own) {
    const auto found = scores_.find(own);
    return found != scores_.end() && found->second == kConfirmed;
  });
  return static_cast<size_t>(paths_.rend() - innermost);
}

bool KnownStacks::has(const Frames& frames) {
  return !frames.empty() && look_up(frames) == frames.size();
}

void KnownStacks::add(const Frames& frames) {
  for (size_t index = look_up(frames); index < paths_.size(); ++index) {
    scores_[paths_[index]] = kConfirmed;
  }
}

size_t KnownStacks::count_unconfirmed(const Frames& frames,
                                      const std::function<bool(Frames&)>& read_again) {
  // Both count from the outermost frame. Every reading so far has agreed up to `agreed`.
  size_t confirmed = look_up(frames), agreed = frames.size();
  Frames later;
  for (int readings = 0; confirmed < agreed && readings < kMostReadings; ++readings) {
    if (!read_again(later)) continue;
    const size_t agrees = count_agreed(frames, later);
    for (size_t index = confirmed; index < agreed; ++index) {
      int& score = scores_[paths_[index]];
      // Only the loop below confirms, so that a path cannot overtake its callers'.
      score = std::clamp(score + (index < agrees ? 1 : -1), kLowestScore, kEnough);
    }
    agreed = std::min(agreed, agrees);
    for (; confirmed < agreed; ++confirmed) {
      int& score = scores_[paths_[confirmed]];
      if (score < kEnough && !is_spelled_out(frames, frames.size() - 1 - confirmed)) break;
      score = kConfirmed;
    }
  }
  return frames.size() - confirmed;
}

}  // namespace aco::stacks
