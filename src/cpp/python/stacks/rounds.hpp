#pragma once

// Samples steps, and the threads that bear on them, and writes the rows. All that is sampled at one
// waking of the sampler is a round, and has the same time.

#include "python/stacks/open_steps.hpp"
#include "python/stacks/tasks.hpp"
#include "python/stacks/threads.hpp"

namespace aco::stacks {

class Rounds {
 public:
  Rounds(OwnMemory& memory, OpenSteps& steps, SampleWriter& writer, uint64_t generation,
         int64_t opened_ns);

  // How many threads to check for steps' contexts: some, all if that is affordable, or all.
  enum class Scan { Some, Eager, All };
  // `late_ns` is how long after its time the sampler woke.
  void begin(int64_t now_ns, Scan scan, int64_t late_ns = 0);
  // The process may have stood still until now, so earlier samples do not show what it did since.
  // No sample's weight reaches back beyond `weighs_from_ns`.
  void resume(int64_t now_ns, int64_t weighs_from_ns) noexcept {
    resumed_ns_ = now_ns;
    weighs_from_ns_ = std::max(weighs_from_ns_, weighs_from_ns);
  }
  // A dump gives a step from aco.begin its thread's stack even if it is one of many.
  enum class Reason { Routine, Extra, Dump };
  // A sample of a step that is on time and has no rows reaches back to `since_ns`. False if the
  // step ended meanwhile, or began after its thread was read.
  bool sample(Step& step, int64_t since_ns, Reason reason);
  // Writes the last rows of the steps that have ended.
  void finish_ended_steps();
  // Samples the threads that the steps of this round may be waiting for.
  void finish();
  // While no step is open: the event loops that steps were on. They may be holding requests up.
  // True if one of them is in a callback.
  bool sample_loops(int64_t since_ns);
  bool knows_loops() const noexcept { return !loops_.empty(); }
  void sample_all_threads(int64_t since_ns);
  // Has threads read anew, within the round.
  void forget_readings() noexcept { threads_.forget_readings(); }

  // Whether a step has been without progress for so long that all threads should be sampled.
  bool take_wish_for_dump() noexcept { return std::exchange(wishes_dump_, false); }

 private:
  static constexpr size_t kThreadsInRound = 48;

  struct Reading {
    Thread* thread;  // Null for a suspended step.
    const Sight* sight;
  };

  bool works_for(const Thread& thread, const Sight& sight, const Step& step,
                 const python::Node& node, bool insists);
  // Fills in `readings`.
  void read(const Step& step, const python::Node& node, bool insists,
            std::vector<Reading>& readings);
  // Adds the threads that work for the step without having its context.
  void read_workers(const Step& step, std::vector<Reading>& readings);
  void write_rows(Step& step, const python::Node& node, const std::vector<Reading>& readings,
                  int64_t since_ns, Reason reason);
  // Fills in `suspended_`. `tid` is that of the thread that began the step.
  bool read_suspended(const Step& step, const python::Node& node, int32_t tid);
  void judge_progress(Step& step, const python::Node& node, const std::vector<Reading>& readings);
  // Empty if the thread's rows already cover this time.
  std::optional<StackSampleRecord> make_row(const Reading& reading, NameId role, int64_t since_ns,
                                            Step* step = nullptr);
  // The part of a row in which its step was overdue.
  int64_t overdue_ns(const StackSampleRecord& row, const Step& step) const noexcept;
  void move_weight_off_new_sleep(Thread& thread, const Sight& sight, StackSampleRecord& row);
  // If the thread is in a step, that step is sampled instead.
  void sample_bystander(Address address, NameId role, int64_t since_ns);
  bool sample_loop(Address thread, int64_t since_ns);
  void sample_busy_threads();

  OwnMemory& memory_;
  OpenSteps& steps_;
  SampleWriter& writer_;
  FrameReader frames_;
  Threads threads_;
  Tasks tasks_;
  const int64_t opened_ns_;
  const int32_t pid_;
  const NameId states_[3], step_role_, loop_role_, gil_role_, other_role_;
  // By thread: its context between callbacks.
  std::map<Address, Address> loops_;
  Address busy_cursor_ = 0, worker_cursor_ = 0;
  bool wishes_dump_ = false;
  int64_t resumed_ns_ = 0, weighs_from_ns_ = opened_ns_;

  // As of the latest scan: the threads that have a step's context, and those in generators.
  std::vector<std::pair<int64_t, Thread*>> helpers_;
  std::vector<Thread*> in_generators_;
  int64_t scanned_ns_ = 0, thorough_at_ns_ = 0;

  // Of this round.
  int64_t now_ns_ = 0, late_ns_ = 0;
  Address gil_holder_ = 0;
  Sight suspended_;
  bool has_read_pools_ = false;
  // Only to spare each sample their allocation.
  std::vector<Thread*> candidates_;
  std::vector<Reading> readings_;
  // The start of the shortest row, and the loops on which steps were suspended.
  int64_t since_ns_ = kNull;
  std::map<Address, Address> wanted_loops_;
  int64_t waiting_since_ns_ = kNull;  // The start of the oldest late step that waited.
};

}  // namespace aco::stacks
