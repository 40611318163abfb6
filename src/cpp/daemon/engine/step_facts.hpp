#pragma once

#include <deque>
#include <unordered_map>

#include "core/link/open_steps.hpp"
#include "daemon/engine/record_buffer.hpp"
#include "daemon/engine/step_shape.hpp"

namespace aco::engine {

// The latest value of one key of a step.
struct Attribute {
  int64_t time_ns, tid, int_value;
  double float_value;
  NameId key;
  int32_t flags;
  std::optional<std::string> text;
};

// What other tables' rows have said of one step.
struct Facts {
  Shape shape;
  // From attributes, or kNull.
  int64_t queue_ns = kNull, ttft_ns = kNull, preemptions = kNull;
  int64_t prompt_tokens = kNull, output_tokens = kNull;
  // It reports the time that an engine spent on it, in steps of the engine's own.
  bool is_run_by_engine = false;

  // From its tokens.
  int64_t tokens = 0, first_tokens = 0, first_gap_ns = kNull, later_gaps_ns = 0, longest_gap_ns = 0;
  int64_t latest_token_ns = kNull;
  uint64_t latest_token_row = 0;

  // When it last yielded a token, ended a span, left a mark, or moved on as the sampler saw it.
  int64_t progress_ns = 0;
  // The tid and latest stack of each thread that works for it, and when one last changed.
  std::vector<std::pair<int32_t, int64_t>> threads;
  int64_t same_stack_since_ns = 0;
  // Only while it is open.
  std::vector<Attribute> attributes;
  int64_t heard_ns = 0;
};

// The facts of a process's open steps, and of those that have just ended.
class StepFacts {
 public:
  // Takes attributes. `ended` has the sorted ids of the steps that are known to have ended.
  void add_attributes(const RecordBuffer& rows, const Names& names,
                      const std::vector<int64_t>& ended);
  // Returns how many steps were taking turns to yield, or 0 if that is unknown.
  uint64_t add_token(const TokenRecord& token);
  // These two pass over the steps that are not open. The first takes spans and marks.
  void add_signs_of_life(const RecordBuffer& rows, const OpenSteps& open);
  void add_sample(const StackSampleRecord& sample, const OpenSteps& open);

  const Facts* find(int64_t step_id) const noexcept;
  // The facts of a step that has ended, with its shape complete. They are then forgotten.
  Facts take(const StepRecord& step);
  // Counts as hearing of the step.
  void keep_for_now(int64_t step_id) noexcept;
  // Forgets steps that are not open, unless they were heard of after that time.
  void forget_all_but(const OpenSteps& open, int64_t heard_after_ns);
  // Adds the attributes of all open steps that were set before that time.
  void write_attributes(RecordBuffer& rows, const OpenSteps& open, int64_t before_ns) const;

  // Whether the process has ever sent an attribute or a token.
  bool is_used() const noexcept { return is_used_; }
  size_t size_bytes() const noexcept { return by_id_.size() * sizeof(Facts) + attribute_bytes_; }
  size_t most_bytes = 8 << 20;

 private:
  // Null if there is no room.
  Facts* find_or_add(int64_t step_id);
  template <typename Record>
  void add_attribute(const Record& row, int64_t tid, const Names& names, bool is_open);
  void keep(Facts& facts, Attribute attribute);
  uint64_t token_rows_since(int64_t time_ns) const noexcept;

  std::unordered_map<int64_t, Facts> by_id_;
  size_t attribute_bytes_ = 0;
  bool is_used_ = false;
  int64_t now_ns_ = 0;
  uint64_t token_rows_ = 0;
  // Times, rising, and how many rows of tokens there had been before each.
  std::deque<std::pair<int64_t, uint64_t>> token_clock_;
};

}  // namespace aco::engine
