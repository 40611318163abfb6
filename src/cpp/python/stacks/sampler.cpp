// The sampler's thread: when it wakes, and what it samples then. See docs/internals/stacks.md.

#include <random>
#include <system_error>

#include "collectors/stacks/cpu_budget.hpp"
#include "collectors/stacks/own_delays.hpp"
#include "core/recorder/notes.hpp"
#include "python/stacks/interpreter.hpp"
#include "python/stacks/rounds.hpp"

namespace aco::stacks {
namespace {

constexpr const char* kCollector = "stacks";
// Of a core, up to the default rate. A higher rate gets more in proportion.
constexpr double kShare = 0.0025, kDefaultHz = 20;
constexpr int64_t kShortestPeriod = 3 * kMillisecond, kLongestRest = 10 * kSecond;
constexpr int64_t kParkAfter = 3 * kSecond;
constexpr size_t kStepsInRound = 16, kStepsInDump = 1024, kWakesInBill = 8;

int64_t scaled(int64_t time_ns, double factor) noexcept {
  return static_cast<int64_t>(static_cast<double>(time_ns) * factor);
}

int64_t own_cpu_ns() noexcept { return read_clock_ns(CLOCK_THREAD_CPUTIME_ID); }

// Returns early if wake_samplers() has been called since `wakes` was read.
void sleep_until(int64_t time_ns, uint32_t wakes) noexcept {
  const int64_t left_ns = time_ns - boot_ns();
  const timespec left = {left_ns / kSecond, left_ns % kSecond};
  if (left_ns <= 0) return;
  syscall(SYS_futex, &signals.wakes, FUTEX_WAIT_PRIVATE, wakes,
          time_ns == INT64_MAX ? nullptr : &left);
}

class Sampler {
 public:
  Sampler(Recorder& recorder, uint64_t generation, double hz)
      : recorder_(recorder),
        period_ns_(scaled(kSecond, 1 / std::max(hz, 1e-6))),
        share_(kShare * std::max(1.0, hz / kDefaultHz)),
        memory_(recorder.options().ring_folder),
        writer_(recorder.arena(), recorder.names()),
        steps_(generation, writer_),
        rounds_(memory_, steps_, writer_, generation,
                std::max(recorder.arena()->origin().start_ns, recorder.options().open_ns)),
        budget_(boot_ns()),
        random_(static_cast<uint32_t>(boot_ns())) {}

  void run() {
    if (!memory_.open() && errno != EMFILE && errno != ENFILE) {
      note_state(recorder_.names(), writer_.rings(), kCollector, "off",
                 "this process can neither open /proc/self/mem nor write to a tmpfs. Mount /proc, "
                 "or set ACO_RING_DIR to a tmpfs that it may write to.");
      return;
    }
    restart_routine(wake_at_ns_ = active_ns_ = boot_ns());
    if (awaits_first_step_) signals.parked = true;
    for (uint32_t wakes; wakes = signals.wakes, !recorder_.stopping() && !is_finalizing();) {
      const int64_t next_ns = wake_at_ns_ = wake();
      if (next_ns - active_ns_ < kParkAfter || steps_.is_active() || dump_is_asked_) {
        slept_at_ns_ = boot_ns();
        sleep_until(next_ns, wakes);
      } else {
        park(wakes);
      }
    }
    steps_.look(boot_ns());
    rounds_.finish_ended_steps();
    steps_.write_held_rows();
    writer_.report_losses();
  }

 private:
  // At a random phase, so that the first step after a pause is as likely to be sampled as any.
  void restart_routine(int64_t now_ns) {
    routine_at_ns_ = now_ns + scaled(period_ns_, uniform(0, 1));
    routine_was_ns_ = routine_at_ns_ - period_ns_;
    look_at_ns_ = now_ns + scaled(std::min(period_ns_, kLookEvery), uniform(0, 1));
  }

  double uniform(double from, double to) {
    return std::uniform_real_distribution(from, to)(random_);
  }

  // Sleeps until a step begins.
  void park(uint32_t wakes) {
    signals.parked = true;
    // A step that began just now may have missed the flag, since the hot path has no fence.
    sleep_until(boot_ns() + kLookEvery, wakes);
    steps_.look(boot_ns());
    writer_.report_losses();
    memory_.close();
    slept_at_ns_ = INT64_MAX;
    if (!steps_.is_active()) sleep_until(INT64_MAX, wakes);
    restart_routine(wake_at_ns_ = active_ns_ = boot_ns());
  }

  // Returns when to wake next.
  int64_t wake() {
    const int64_t now = boot_ns();
    if (++wakes_ % kWakesInBill == 0) {
      budget_.update(now, own_cpu_ns() - dumps_cpu_ns_,
                     std::clamp(recorder_.terms().budget.load(), kShare / 10, share_));
      rests_until_ns_ = now + budget_.debt_ns();
    }
    steps_.look(now);
    rounds_.finish_ended_steps();
    notice_stop(now);
    if (steps_.is_active()) active_ns_ = now;
    // So that no total of /proc mixes the program's set-up with its steps.
    if (steps_.is_active() && std::exchange(awaits_first_step_, false)) recorder_.end_interval();
    if (const uint32_t count = board.left_out.exchange(0)) writer_.lose("too_many_steps", count);
    const uint32_t dumps = signals.dumps;
    dump_is_asked_ |= std::exchange(dumps_seen_, dumps) != dumps;
    dump_is_wished_ |= rounds_.take_wish_for_dump();

    const bool is_routine = take_routine_turn(now);
    // A dump that the sampler itself wishes for may take a thousandth of the time.
    const bool dumps_now =
        (dump_is_asked_ && now >= dumped_ns_ + 10 * dump_cost_ns_) ||
        (dump_is_wished_ && now >= dumped_ns_ + std::max(kSecond, 1000 * dump_cost_ns_));
    // Steps may have ceased because a loop is held, while requests wait in their sockets.
    const bool watches_loops = !steps_.is_active() && rounds_.knows_loops();
    int64_t loops_due_ns = INT64_MAX;
    if (!watches_loops) loop_held_since_ns_ = kNull;
    if (dumps_now || is_routine || watches_loops || !steps_.due().empty()) {
      if (!memory_.open()) {
        writer_.lose("no_descriptor");
      } else if (dumps_now) {
        dump(now);
      } else if (watches_loops) {
        loops_due_ns = watch_loops(now);
      } else {
        take_round(now, is_routine);
      }
    }
    if (is_routine) routine_was_ns_ = now;
    woke_ns_ = now;
    writer_.tend(now);
    return std::max({std::min({look_at_ns_, loops_due_ns, steps_.next_due_ns()}), rests_until_ns_,
                     now + std::min(period_ns_, kMillisecond) / 2});
  }

  void notice_stop(int64_t now) {
    const int64_t late_ns = now - wake_at_ns_, unexplained_ns = delays_.unexplained_ns(late_ns);
    if (unexplained_ns < OwnDelays::kShortestStop) return;
    // While it was awake it may have been held up alone, by a lock or a page fault.
    const int64_t overslept_ns = unexplained_ns - std::max<int64_t>(slept_at_ns_ - wake_at_ns_, 0);
    rounds_.resume(now, overslept_ns >= OwnDelays::kShortestStop ? now - kLookEvery : 0);
    if (overslept_ns < OwnDelays::kShortestStop) return;
    // Any wait for a CPU came after the stop.
    const int64_t start_ns = std::max(slept_at_ns_, wake_at_ns_);
    writer_.rings().write(StopRecord{start_ns, start_ns + overslept_ns, getpid()});
  }

  // Whether this wake takes a routine sample. A wake costs as much as a sample, so those are taken
  // at the looks nearest to their times. The jitter keeps them out of step with a periodic program.
  bool take_routine_turn(int64_t now) {
    if (now < look_at_ns_) return false;
    const int64_t period_ns = scaled(period_ns_, budget_.routine_stretch());
    const int64_t gap_ns = std::min(period_ns, kLookEvery);
    const bool is_routine = now + gap_ns / 2 >= routine_at_ns_;
    look_at_ns_ = now + scaled(gap_ns, uniform(0.88, 1.12));
    if (is_routine) routine_at_ns_ = std::max(routine_at_ns_, now - gap_ns) + period_ns;
    return is_routine;
  }

  void take_round(int64_t now, bool is_routine) {
    // After a long wait for a CPU, one sample must not stand for all that time.
    const int64_t interval_ns =
        std::clamp(now - routine_was_ns_, std::min(period_ns_, kMillisecond), 50 * period_ns_);
    if (steps_.count() == 0 && !rounds_.knows_loops()) return;
    rounds_.begin(now, steps_.due().empty() ? Rounds::Scan::Some : Rounds::Scan::Eager,
                  now - wake_at_ns_);
    if (is_routine) {
      // Of a crowd, only some are sampled, and each stands for more time.
      const std::vector<uint32_t>& places = steps_.awake();
      const size_t stride = (places.size() + kStepsInRound - 1) / kStepsInRound;
      for (size_t index = stride ? ++turn_ % stride : 0; index < places.size(); index += stride) {
        sample(places[index], now, now - static_cast<int64_t>(stride) * interval_ns,
               Rounds::Reason::Routine);
      }
      if (steps_.count() == 0) rounds_.sample_loops(now - interval_ns);
    }
    for (const uint32_t place : steps_.due()) {
      sample(place, now, now - interval_ns, Rounds::Reason::Extra);
    }
    rounds_.finish();
  }

  // Returns when to look at them again, if that is before the next look.
  int64_t watch_loops(int64_t now) {
    rounds_.begin(now, Rounds::Scan::Some);
    if (!rounds_.sample_loops(std::max(woke_ns_, now - 4 * kLookEvery))) {
      loop_held_since_ns_ = kNull;
      return INT64_MAX;
    }
    if (loop_held_since_ns_ == kNull) loop_held_since_ns_ = now;
    const int64_t held_ns = now - loop_held_since_ns_;
    // The sampler does not park in the middle of a block, unless that has no end.
    if (held_ns > kLookEvery && held_ns < kLongestRest) active_ns_ = now;
    return now + scaled(std::max(2 * kShortestPeriod, held_ns / 24), budget_.overdue_stretch());
  }

  // A step may be shorter than a sample. Another try takes the step that has its place by then.
  void sample(uint32_t place, int64_t now, int64_t since_ns, Rounds::Reason reason) {
    int tries = reason == Rounds::Reason::Routine ? 3 : 1;
    for (Step* step; tries-- > 0 && (step = steps_.at(place));) {
      if (rounds_.sample(*step, since_ns, reason)) return schedule(*step, now);
      rounds_.forget_readings();
    }
  }

  bool is_crowded() const noexcept { return steps_.count() > 4 * kStepsInRound; }

  void schedule(const Step& step, int64_t now) {
    if (step.is_threadless) return steps_.schedule(step, INT64_MAX, 0);
    int64_t due_ns = step.late_at_ns;
    if (now >= due_ns) {
      // The error is then the same share of any delay.
      const int64_t period = now < step.overdue_at_ns
                                 ? 2 * kShortestPeriod
                                 : std::max(kShortestPeriod, (now - due_ns) / 12);
      const bool is_worth_it = period < period_ns_ && (step.usual || !is_crowded());
      due_ns = is_worth_it ? now + scaled(period, budget_.overdue_stretch()) : INT64_MAX;
      // However low the budget, one early sample must not be its last.
      if (is_worth_it && now < step.overdue_at_ns) due_ns = std::min(due_ns, step.overdue_at_ns);
    }
    // What stays the same is sampled less and less often, and so is a step that is stuck.
    const int64_t stalled_ns = now - step.progressed_ns;
    const bool is_stuck = step.usual && stalled_ns > kLongestRest + 100 * step.usual->median_ns;
    const int64_t still_ns = is_stuck ? stalled_ns : now - step.changed_ns;
    const int64_t rest_ns = still_ns / (is_crowded() ? 4 : 32);
    steps_.schedule(step, due_ns, rest_ns > period_ns_ ? now + std::min(rest_ns, kLongestRest) : 0);
  }

  void dump(int64_t now) {
    const int64_t began_ns = own_cpu_ns();
    const int64_t since_ns = now - std::min(period_ns_, kSecond);
    rounds_.begin(now, Rounds::Scan::All);
    for (const uint32_t place : steps_.oldest(dump_is_asked_ ? kStepsInDump : kStepsInRound)) {
      if (Step* step = steps_.at(place)) rounds_.sample(*step, since_ns, Rounds::Reason::Dump);
    }
    rounds_.finish();
    rounds_.sample_all_threads(since_ns);
    steps_.write_held_rows();
    dump_is_asked_ = dump_is_wished_ = false;
    dumped_ns_ = active_ns_ = now;
    dump_cost_ns_ = own_cpu_ns() - began_ns;
    dumps_cpu_ns_ += dump_cost_ns_;
  }

  Recorder& recorder_;
  const int64_t period_ns_;
  const double share_;
  OwnMemory memory_;
  SampleWriter writer_;
  OpenSteps steps_;
  Rounds rounds_;
  CpuBudget budget_;
  OwnDelays delays_;
  std::minstd_rand random_;
  size_t turn_ = 0, wakes_ = 0;
  int64_t woke_ns_ = 0, wake_at_ns_ = 0, slept_at_ns_ = INT64_MAX, loop_held_since_ns_ = kNull;
  int64_t active_ns_ = 0, look_at_ns_ = 0, rests_until_ns_ = 0, routine_at_ns_ = 0,
          routine_was_ns_ = 0;
  // A recorder that starts in the background was started by that step.
  bool awaits_first_step_ = !recorder_.options().starts_in_background;
  // A dump samples every thread. It is asked for from outside, or wished for because of a step.
  uint32_t dumps_seen_ = signals.dumps;
  bool dump_is_asked_ = false, dump_is_wished_ = false;
  int64_t dumped_ns_ = 0, dump_cost_ns_ = 0, dumps_cpu_ns_ = 0;
};

}  // namespace

std::function<void(Recorder&)> prepare_sampler(size_t slot_index, uint64_t generation, double hz) {
  const char* obstacle = hz > 0 ? learn_interpreter() : nullptr;
  board.is_on[slot_index] = hz > 0 && !obstacle;
  if (!(hz > 0)) return {};
  return [=](Recorder& recorder) {
    if (obstacle) {
      RingWriter rings(recorder.arena());
      return note_state(recorder.names(), rings, kCollector, "off", obstacle);
    }
    recorder.add_collector("aco-stacks", kCollector, [=, &recorder] {
      std::make_unique<Sampler>(recorder, generation, hz)->run();
    });
  };
}

}  // namespace aco::stacks
