#pragma once

#include "daemon/engine/baselines.hpp"
#include "daemon/engine/step_facts.hpp"
#include "daemon/engine/steps.hpp"

namespace aco::engine {

struct Outlier {
  NameId name;
  int64_t step_id, start_ns, end_ns;
  // These are GPU times if `by_gpu_time`.
  int64_t took_ns, median_ns, threshold_ns;
  bool by_gpu_time;
  Shape shape;
};

// A step that took clearly longer than those like it, though perhaps not enough for an incident.
struct SlowStep {
  int64_t step_id, start_ns, end_ns, excess_ns;
};

// An open step that has shown no progress for far longer than is usual.
struct StuckStep {
  NameId name;
  int64_t step_id, age_ns, quiet_ns;
  int64_t usual_ns;  // kNull if no step like it has ended.
  // A step of its name that began after it went quiet has been served, so it is in no queue.
  bool was_overtaken;
  const Facts* facts;  // May be null.
};

// Compares each step of a process with those like it: the ended ones to find outliers, and the
// open ones to find hangs. docs/internals/daemon.md has the rules.
class StepJudge {
 public:
  StepJudge(Names& names, Rollups& rollups, const OpenSteps& open, const Limits& limits)
      : names_(names), rollups_(rollups), open_(open), limits_(limits) {}

  // Call it once `open` has the batch.
  void add(const RecordBuffer& rows);
  // Judges the steps that are waiting for late attributes, if they came before that time.
  void settle(int64_t came_before_ns = INT64_MAX);
  // Forgets what is no longer needed, and what does not fit in `most_bytes`.
  void tidy(size_t most_bytes);
  size_t size_bytes() const noexcept { return facts_.size_bytes() + baseline_bytes_; }

  // Of those judged since the last call: the one furthest over its threshold, and the slowest few.
  std::optional<Outlier> take_outlier() noexcept { return std::exchange(worst_, {}); }
  std::vector<SlowStep> take_slow_steps() noexcept { return std::exchange(slow_, {}); }

  // Whether an open step of that age has outlasted the ordinary ones.
  bool is_overdue(const StepBeginRecord& step, int64_t age_ns) const;
  // Oldest first.
  std::vector<StuckStep> stuck_steps() const;
  const StepFacts& facts() const noexcept { return facts_; }
  // Progress before this time may have gone unseen.
  int64_t watched_since_ns = boot_ns();

 private:
  void add_tokens(const RecordBuffer& rows);
  void judge(const StepRecord& step);
  void judge(const StepDeviceRecord& step);
  void compare(const Outlier& step, const Baseline& baseline);
  void note_slow(const StepRecord& step, int64_t median_ns);
  std::optional<StuckStep> if_stuck(const StepBeginRecord& step, int64_t age_ns,
                                    const Usual& of_all_names) const;

  Names& names_;
  Rollups& rollups_;
  const OpenSteps& open_;
  const Limits& limits_;
  StepFacts facts_;
  Baselines baselines_;
  size_t baseline_bytes_ = 0;
  // A step's last attributes can come one batch after its end.
  std::vector<StepRecord> waiting_;
  std::vector<StepDeviceRecord> waiting_device_;
  int64_t waiting_since_ns_ = 0;
  // The shapes of the latest steps, by a hash of their id, for their GPU times.
  struct Judged {
    int64_t step_id = kNull;
    Shape shape;
  };
  std::vector<Judged> judged_;
  std::optional<Outlier> worst_;
  std::vector<SlowStep> slow_;
};

}  // namespace aco::engine
