#pragma once

// The sampler's own view of the board: the open steps of one recorder, and when each is due.

#include <optional>
#include <vector>

#include "collectors/stacks/moment.hpp"
#include "collectors/stacks/sample_writer.hpp"
#include "collectors/stacks/usual_times.hpp"
#include "python/stacks/hooks.hpp"

namespace aco::stacks {

struct Step : OpenStep {
  int64_t id = 0;
  uint32_t place = 0;
  std::optional<UsualTime> usual;
  bool is_threadless = false;  // Known from its first sample on.
  // A late step is sampled faster. Every step that gets to be overdue is found by then.
  int64_t late_at_ns = 0, overdue_at_ns = 0;
  int64_t sampled_ns = 0, covered_ns = 0;  // Its latest sample, and the end of its latest row.
  int64_t weighed_ns = 0;                  // Its latest routine sample.
  Moment awaiting;                         // Its latest, if it was suspended.
  // A first row that reaches back before the step. It is cut if the step turns out to be late.
  std::optional<StackSampleRecord> held;
  // Once it is late. It is repeated up to the step's end.
  std::optional<StackSampleRecord> last_row;
  uintptr_t last_thread = 0;

  // What the latest sample showed, and since when.
  int64_t stack_id = kNull, cpu_ns = kNull;
  uint64_t fingerprint = 0;
  uint32_t moves = 0;
  int64_t changed_ns = 0, progressed_ns = 0;
  int64_t dump_after_ns = 0;  // Without progress for this long, all threads are sampled.
};

class OpenSteps {
 public:
  OpenSteps(uint64_t generation, SampleWriter& writer)
      : generation_(generation), writer_(writer), ended_seen_(board.ended_count) {}

  // Catches up with the board. Pointers to steps are valid until the next call.
  void look(int64_t now_ns);
  // Catches up with one place. Null if it holds no step of this recorder's.
  Step* at(uint32_t place);

  size_t count() const noexcept { return count_; }
  // Whether any step was open or had ended at the latest look.
  bool is_active() const noexcept { return is_active_; }
  // The places of those that are due for a sample because they are late, and of those that a
  // routine sample may take.
  const std::vector<uint32_t>& due() const noexcept { return due_; }
  const std::vector<uint32_t>& awake() const noexcept { return awake_; }
  std::vector<uint32_t> oldest(size_t most) const;
  // When the first of the others is likely to need a sample.
  int64_t next_due_ns() const noexcept { return next_due_ns_; }
  size_t count_on(const void* thread);

  void schedule(const Step& step, int64_t due_ns, int64_t rests_until_ns) noexcept;
  // Those that have ended since the last call, and have a row still to write.
  std::vector<Step> take_ended() noexcept { return std::exchange(ended_, {}); }
  void write_held_rows();

 private:
  // All that a look needs, kept small.
  struct Place {
    int64_t id = 0;
    bool is_ours = false;
    int64_t suspect_ns = 0, due_ns = 0, rests_until_ns = 0;
  };

  void catch_up(uint32_t place);

  const uint64_t generation_;
  SampleWriter& writer_;
  UsualTimes usual_times_;
  uint32_t ended_seen_;
  std::vector<Place> places_;
  std::vector<Step> steps_, ended_;
  std::vector<uint32_t> due_, awake_;
  std::unordered_map<const void*, size_t> counts_by_thread_;
  size_t count_ = 0;
  int64_t next_due_ns_ = INT64_MAX;
  bool is_active_ = false;
};

}  // namespace aco::stacks
