#pragma once

#include "base/clock.hpp"
#include "collectors/stacks/book.hpp"
#include "core/ring/names.hpp"
#include "core/ring/writer.hpp"

namespace aco::stacks {

// Writes samples to the rings, with the definitions that a reader needs. A reader may lack older
// records: the spool evicts segments, and aco-collect may start late. Not thread-safe.
class SampleWriter {
 public:
  // An id from add_stack() can be written for this long.
  static constexpr int64_t kIdsLast = 15 * kSecond;

  SampleWriter(const std::shared_ptr<Arena>& arena, NameTable& names);

  // kNull if there are too many stacks in use, which is counted.
  int64_t add_stack(const std::vector<Location>& innermost_first, int64_t now_ns);
  void write(const StackSampleRecord& sample);
  // Counts samples that could not be taken. `cause` is a literal.
  void lose(std::string_view cause, int64_t count = 1) { losses_[cause] += count; }
  // Call it often, and for some seconds after the last sample.
  void tend(int64_t now_ns);
  void report_losses();

  NameId name(std::string_view text) { return names_.intern_own(text); }
  RingWriter& rings() noexcept { return rings_; }

 private:
  void define(int64_t stack_id);
  // Changes whenever what was written before may be missing from where later samples go.
  uint64_t destination() const noexcept;

  const std::shared_ptr<Arena> arena_;
  NameTable& names_;
  RingWriter rings_;
  StackBook book_;
  StackBook::Written written_;
  // The stacks of the samples of the last few seconds, which may still be in the rings.
  std::vector<int64_t> recent_, less_recent_;
  std::unordered_map<std::string_view, int64_t> losses_;
  uint64_t destination_;
  int64_t aged_ns_ = 0, renewed_ns_ = 0;
  bool is_full_ = false;
};

}  // namespace aco::stacks
