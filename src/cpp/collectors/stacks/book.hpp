#pragma once

// The definitions of stacks. A stack is its innermost frame, which names its caller's, so stacks
// share what they have in common. Ids are hashes of the content, equal in every process.

#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/clock.hpp"
#include "core/ring/records.hpp"

namespace aco::stacks {

// A deeper stack keeps this many of its innermost frames.
constexpr size_t kDeepest = 256;

// Never 0 or kNull.
int64_t hash_ids(int64_t first, int64_t second, int64_t third) noexcept;
// A name that is too long loses its end, and a path its beginning.
StackFunctionRecord describe_function(std::string_view name, std::string_view file) noexcept;

struct Location {
  const StackFunctionRecord* function;
  int32_t line;
};

// Remembers definitions, so that they can be written again wherever a stack is used. Its memory is
// bounded, and it is safe with any records. Not thread-safe.
class StackBook {
 public:
  // The ids of the frames and functions that one destination has been given.
  using Written = std::unordered_set<int64_t>;

  // Adding a whole stack again within this time does not count as adding it.
  static constexpr int64_t kFreshFor = 5 * kSecond;

  // A frame takes about 100 bytes and a function 450. There is room for an eighth as many of those.
  explicit StackBook(size_t most_frames = 1 << 16) : most_frames_(most_frames) {}

  // These two return false if the book is full.
  bool add(const StackFrameRecord& frame, int64_t now_ns);
  bool add(const StackFunctionRecord& function, int64_t now_ns);
  // Returns the stack's id, or kNull if it is empty or the book is full.
  int64_t add(const std::vector<Location>& innermost_first, int64_t now_ns);

  // Calls `write(record)`, with both kinds of record, for all of the stack that is not in
  // `written`. False if a part of it is unknown.
  template <typename Write>
  bool define(int64_t stack_id, Written& written, Write write) const {
    for (size_t depth = 0; stack_id != kNull && !written.count(stack_id); ++depth) {
      const auto frame = frames_.find(stack_id);
      if (frame == frames_.end() || depth == kDeepest) return false;
      const auto function = functions_.find(frame->second.record.function_id);
      if (function == functions_.end()) return false;
      if (written.insert(function->first).second) write(function->second.record);
      written.insert(stack_id);
      write(frame->second.record);
      stack_id = frame->second.record.caller_id;
    }
    return true;
  }

  // Forgets what has not been added since then.
  void forget_before(int64_t time_ns);
  size_t size_bytes() const noexcept { return frames_.size() * 100 + functions_.size() * 450; }

 private:
  template <typename Record>
  struct Entry {
    Record record;
    int64_t added_ns;
  };

  size_t most_frames_;
  std::unordered_map<int64_t, Entry<StackFrameRecord>> frames_;
  std::unordered_map<int64_t, Entry<StackFunctionRecord>> functions_;
};

}  // namespace aco::stacks
