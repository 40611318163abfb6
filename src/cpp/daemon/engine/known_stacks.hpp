#pragma once

#include "collectors/stacks/book.hpp"
#include "daemon/engine/record_buffer.hpp"

namespace aco::engine {

struct Frame {
  std::string function, file;
  int32_t line;
};

// The definitions of the stacks that a process has had lately, which every session with a sample
// needs. A client repeats those that it still uses, so forgetting one does no lasting harm.
class KnownStacks {
 public:
  using Written = stacks::StackBook::Written;

  void add(const RecordBuffer& rows);
  // For a process that is sampled from outside. Returns the stack's id, or kNull.
  int64_t add(const std::vector<Frame>& innermost_first);
  // Adds what `written` lacks of the stack. False, with nothing added, if a part is unknown.
  bool define(int64_t stack_id, Written& written, RecordBuffer& rows) const;
  // Defines the stacks of the samples that have been added since that time.
  void define_used(int64_t since_ns, RecordBuffer& rows) const;
  // Innermost first.
  std::vector<Frame> frames_of(int64_t stack_id) const;

  size_t size_bytes() const noexcept;
  size_t most_bytes = 4 << 20;

 private:
  void make_room(int64_t now_ns);

  stacks::StackBook book_;
  std::unordered_map<int64_t, int64_t> used_ns_;  // By stack.
  int64_t tidy_at_ns_ = 0;
};

}  // namespace aco::engine
