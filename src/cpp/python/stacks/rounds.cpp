#include "python/stacks/rounds.hpp"

#include <unistd.h>

#include "collectors/stacks/thread_activity.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostLoops = 8;
constexpr int64_t kScanEvery = 5 * kMillisecond;
constexpr int64_t kFirstDumpAfter = 2 * kSecond, kLongestDumpPause = 60 * kSecond;

}  // namespace

Rounds::Rounds(OwnMemory& memory, OpenSteps& steps, SampleWriter& writer, uint64_t generation,
               int64_t opened_ns)
    : memory_(memory),
      steps_(steps),
      writer_(writer),
      frames_(memory),
      threads_(memory, frames_, writer, generation),
      tasks_(memory, frames_, generation),
      opened_ns_(opened_ns),
      pid_(getpid()),
      states_{writer.name("running"), writer.name("waiting"), writer.name("awaiting")},
      step_role_(writer.name("step")),
      loop_role_(writer.name("loop")),
      gil_role_(writer.name("gil")),
      other_role_(writer.name("other")) {}

void Rounds::begin(int64_t now_ns, Scan scan, int64_t late_ns) {
  now_ns_ = now_ns;
  late_ns_ = late_ns;
  since_ns_ = waiting_since_ns_ = kNull;
  wanted_loops_.clear();
  has_read_pools_ = false;
  frames_.trim();
  threads_.forget_readings();
  // A thorough scan may take a two-thousandth of the time.
  const bool is_thorough = scan == Scan::All || (scan == Scan::Eager && now_ns >= thorough_at_ns_);
  if (is_thorough || now_ns - scanned_ns_ >= kScanEvery) {
    const int64_t began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    threads_.scan(is_thorough ? SIZE_MAX : kThreadsInRound);
    if (is_thorough) {
      thorough_at_ns_ = now_ns + 2000 * (read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    }
    scanned_ns_ = now_ns;
    helpers_.clear();
    in_generators_.clear();
    for (auto& [address, thread] : threads_.all()) {
      if (thread.step_id != kNull) helpers_.emplace_back(thread.step_id, &thread);
      if (thread.runs_generator) in_generators_.push_back(&thread);
    }
  }
  gil_holder_ = threads_.gil_holder();
}

void Rounds::judge_progress(Step& step, const python::Node& node,
                            const std::vector<Reading>& readings) {
  bool has_moved = std::exchange(step.moves, node.moves) != node.moves;
  uint64_t fingerprint = 0;
  for (const auto& [thread, sight] : readings) {
    // Variables change in an endless loop too, so they count only in what waits or yields.
    if (sight->state != State::Running || sight->is_in_stream) fingerprint += sight->fingerprint;
  }
  if (fingerprint) {
    has_moved |= step.fingerprint && step.fingerprint != fingerprint;
    step.fingerprint = fingerprint;
  }
  // A stream may yield the same for ever. But it does wake, and not just to ask for the GIL.
  const Sight& first = *readings.front().sight;
  has_moved |= first.is_in_stream && first.state == State::Waiting && !gil_holder_ &&
               step.cpu_ns != kNull && step.cpu_ns != first.cpu_ns;
  step.cpu_ns = first.cpu_ns;
  if (has_moved) {
    step.progressed_ns = now_ns_;
    step.dump_after_ns = 0;
  }
  if (std::exchange(step.stack_id, first.stack_id) != first.stack_id || has_moved) {
    step.changed_ns = now_ns_;
  }
  const int64_t stalled_ns = now_ns_ - step.progressed_ns;
  const int64_t usual_ns = step.usual ? step.usual->median_ns : 0;
  if (stalled_ns >= std::max({step.dump_after_ns, kFirstDumpAfter, 2 * usual_ns})) {
    step.dump_after_ns = stalled_ns + std::min(stalled_ns, kLongestDumpPause);
    wishes_dump_ = true;
  }
}

int64_t Rounds::overdue_ns(const StackSampleRecord& row, const Step& step) const noexcept {
  const int64_t from_ns = std::max({row.start_ns, step.overdue_at_ns, weighs_from_ns_});
  return std::max<int64_t>(row.end_ns - from_ns, 0);
}

std::optional<StackSampleRecord> Rounds::make_row(const Reading& reading, NameId role,
                                                  int64_t since_ns, Step* step) {
  const auto [thread, sight] = reading;
  StackSampleRecord row;
  row.start_ns = std::max(since_ns, opened_ns_);
  if (thread) row.start_ns = std::max(row.start_ns, std::exchange(thread->covered_ns, now_ns_));
  if (row.start_ns >= now_ns_) return std::nullopt;
  const int64_t known_from_ns = std::max({row.start_ns, step ? step->start_ns : 0, resumed_ns_});
  if (thread) {
    const Moment earlier = std::exchange(thread->sampled, sight->moment(now_ns_));
    row.unhindered_ns = thread->sampled.unhindered_ns(earlier, known_from_ns);
    row.cpu_ns = thread->sampled.cpu_since(earlier);
  } else {
    // A loop that sleeps, or runs other tasks, shows that this one really has to wait.
    Thread& loop = threads_.at(address_of(step->thread));
    threads_.update_state(loop, now_ns_);
    Moment moment = loop.sight.moment(now_ns_);
    moment.stack_id = sight->stack_id;
    row.unhindered_ns = moment.unhindered_ns(step->awaiting, known_from_ns);
    moment.is_asleep = true;
    step->awaiting = moment;
  }
  row.end_ns = now_ns_;
  row.weight_ns = row.end_ns - std::max(row.start_ns, weighs_from_ns_);
  row.stack_id = sight->stack_id;
  row.pid = pid_;
  row.tid = sight->tid;
  row.holds_gil = thread && thread->address == gil_holder_;
  row.wants_gil = row.holds_gil ? 0 : sight->wants_gil;
  row.state = states_[static_cast<size_t>(sight->state)];
  row.role = role;
  return row;
}

// On a CPU that it shares with a thread, the sampler often has to wait until that sleeps. Such a
// sample was due while the thread ran, so its weight goes to the next that finds it running.
void Rounds::move_weight_off_new_sleep(Thread& thread, const Sight& sight, StackSampleRecord& row) {
  constexpr int64_t kPromptWakeNs = 150'000, kMostSamplesOwed = 8;
  if (row.weight_ns == 0) return;
  const bool has_run = std::exchange(thread.weighed_cpu_ns, sight.cpu_ns) != sight.cpu_ns;
  if (sight.state == State::Running) {
    // A thread that has only just been woken is still in its sleep.
    if (sight.stack_id != thread.sleep_stack_id) row.weight_ns += std::exchange(thread.owed_ns, 0);
    return;
  }
  if (!has_run || late_ns_ <= kPromptWakeNs || !took_cpu_from(sight.tid, now_ns_)) return;
  thread.sleep_stack_id = sight.stack_id;
  if (thread.owed_ns < kMostSamplesOwed * row.weight_ns) {
    thread.owed_ns += std::exchange(row.weight_ns, 0);
    return;
  }
  // It runs too briefly ever to be seen running.
  static const StackFunctionRecord unseen = describe_function("(running, but not seen)", "");
  if (const int64_t id = writer_.add_stack({{&unseen, 0}}, now_ns_); id != kNull) {
    row.stack_id = id;
    row.state = states_[static_cast<size_t>(State::Running)];
  }
}

bool Rounds::sample(Step& step, int64_t since_ns, Reason reason) {
  if (step.sampled_ns == now_ns_) return true;
  std::optional<python::Node> node;
  if (!step.is_threadless) {
    node = read_node(memory_, address_of(step.node));
    if (!node || node->id != step.id) return false;
    step.is_threadless = node->is_threadless;
  }
  if (step.is_threadless) {
    wanted_loops_[address_of(step.thread)] = address_of(step.loop_context);
    since_ns_ = std::max(since_ns_, since_ns);
    return true;
  }
  read(step, *node, reason == Reason::Dump, readings_);
  const auto is_too_early = [&](const Reading& own) {
    return own.thread && own.sight->read_ns < step.start_ns &&
           (own.sight->scope.place || own.thread->address == address_of(step.thread));
  };
  if (!is_on_board(step.place, step.id) ||
      std::any_of(readings_.begin(), readings_.end(), is_too_early)) {
    return false;
  }
  step.sampled_ns = now_ns_;
  write_rows(step, *node, readings_, since_ns, reason);
  return true;
}

void Rounds::write_rows(Step& step, const python::Node& node, const std::vector<Reading>& readings,
                        int64_t since_ns, Reason reason) {
  // The rows of a late step tile it.
  const bool is_late = now_ns_ >= step.late_at_ns;
  if (step.held) {
    if (is_late) step.held->start_ns = std::max(step.held->start_ns, step.start_ns);
    writer_.write(*std::exchange(step.held, std::nullopt));
  }
  const int64_t start_ns = step.covered_ns ? step.covered_ns : is_late ? step.start_ns : since_ns;
  since_ns_ = std::max(since_ns_, start_ns);
  // Until a step is overdue, only routine samples have weight. They fall on all code alike, and
  // each stands for a whole period however short the step is. The others favour the ends of slow
  // steps.
  int64_t weight_ns = 0;
  if (reason == Reason::Routine) {
    weight_ns = now_ns_ - std::max(step.weighed_ns ? step.weighed_ns : since_ns, weighs_from_ns_);
    step.weighed_ns = now_ns_;
  }
  if (readings.empty()) return;
  step.covered_ns = now_ns_;
  for (const Reading& reading : readings) {
    if (reading.thread) threads_.update_state(*reading.thread, now_ns_);
  }
  judge_progress(step, node, readings);
  bool runs = false;
  for (const Reading& reading : readings) {
    runs |= reading.sight->state == State::Running;
    auto row = make_row(reading, step_role_, start_ns, &step);
    if (!row) continue;
    row->step_id = step.id;
    row->step_name = node.name;
    if (reading.sight->scope.step_id == step.id) row->span_id = reading.sight->scope.span_id;
    row->stalled_ns = now_ns_ - step.progressed_ns;
    row->weight_ns = now_ns_ > step.overdue_at_ns ? overdue_ns(*row, step) : weight_ns;
    if (reading.thread) move_weight_off_new_sleep(*reading.thread, *reading.sight, *row);
    if (is_late) {
      step.last_row = row;
      step.last_thread = reading.thread ? reading.thread->address : 0;
    }
    if (row->start_ns < step.start_ns && !step.held && reason != Reason::Dump) {
      step.held = row;
    } else {
      writer_.write(*row);
    }
  }
  if (is_late && !runs && step.usual && now_ns_ - step.late_at_ns < kFirstDumpAfter &&
      (waiting_since_ns_ == kNull || step.start_ns < waiting_since_ns_)) {
    waiting_since_ns_ = step.start_ns;
  }
}

void Rounds::sample_bystander(Address address, NameId role, int64_t since_ns) {
  Thread& thread = threads_.at(address);
  const Sight* sight = thread.covered_ns < now_ns_ ? threads_.look_at(thread, now_ns_) : nullptr;
  if (!sight) return;
  if (Step* step = steps_.at(sight->scope.place); step && step->id == sight->scope.step_id) {
    helpers_.emplace_back(step->id, &thread);
    sample(*step, since_ns, Reason::Extra);
  } else if (const auto row = make_row({&thread, sight}, role, since_ns)) {
    writer_.write(*row);
  }
}

// A step may wait for a thread that knows nothing of it, such as a lock's holder or a pool's
// worker.
void Rounds::sample_busy_threads() {
  auto& all = threads_.all();
  for (size_t left = std::min(all.size(), kThreadsInRound); left > 0; --left) {
    auto next = all.upper_bound(busy_cursor_);
    Thread& thread = (next == all.end() ? all.begin() : next)->second;
    busy_cursor_ = thread.address;
    if (thread.step_id != kNull || loops_.count(thread.address)) continue;
    threads_.check_for_running(thread, now_ns_);
    const Sight* sight =
        thread.ran_ns >= waiting_since_ns_ ? threads_.look_at(thread, now_ns_) : nullptr;
    if (sight && !sight->scope.place) sample_bystander(thread.address, other_role_, since_ns_);
  }
}

void Rounds::finish_ended_steps() {
  for (Step& step : steps_.take_ended()) {
    if (step.held) writer_.write(*step.held);
    const auto& end = board.long_ends[static_cast<uint64_t>(step.id) % std::size(board.long_ends)];
    // Acquire: see end_step().
    if (!step.last_row || end.id.load(std::memory_order_acquire) != step.id) continue;
    // The last sample is the best guess for the rest, unless it saw less than half of the step.
    StackSampleRecord row = *step.last_row;
    const int64_t end_ns = std::min(end.end_ns.load(), 2 * row.end_ns - step.start_ns);
    row.start_ns = std::exchange(row.end_ns, end_ns);
    if (step.last_thread) {
      Thread& thread = threads_.at(step.last_thread);
      row.start_ns = std::max(row.start_ns, thread.covered_ns);
      thread.covered_ns = std::max(thread.covered_ns, end_ns);
      row.cpu_ns = Moment{end_ns, thread_cpu_ns(row.tid)}.cpu_since(thread.sampled);
    }
    row.weight_ns = overdue_ns(row, step);
    row.unhindered_ns = kNull;
    if (row.start_ns < row.end_ns) writer_.write(row);
  }
}

bool Rounds::sample_loop(Address thread, int64_t since_ns) {
  const Sight* sight = threads_.look_at(threads_.at(thread), now_ns_);
  if (!sight || !threads_.is_in_callback(*sight, loops_[thread])) return false;
  sample_bystander(thread, loop_role_, since_ns);
  return true;
}

void Rounds::finish() {
  if (since_ns_ == kNull) return;
  const int64_t since_ns = since_ns_;
  for (const auto& [thread, context] : std::exchange(wanted_loops_, {})) {
    if (loops_.size() == kMostLoops && !loops_.count(thread)) loops_.clear();
    loops_[thread] = context;
    sample_loop(thread, since_ns);
  }
  if (gil_holder_) sample_bystander(gil_holder_, gil_role_, since_ns);
  if (waiting_since_ns_ != kNull) sample_busy_threads();
}

bool Rounds::sample_loops(int64_t since_ns) {
  bool is_held = false;
  for (const auto& [thread, context] : loops_) is_held |= sample_loop(thread, since_ns);
  return is_held;
}

void Rounds::sample_all_threads(int64_t since_ns) {
  for (const auto& [address, thread] : threads_.all()) {
    sample_bystander(address, address == gil_holder_ ? gil_role_ : other_role_, since_ns);
  }
}

}  // namespace aco::stacks
