#include "python/stacks/rounds.hpp"

#include <unistd.h>

#include "collectors/stacks/thread_activity.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kThreadsInRound = 48, kMostLoops = 8;
constexpr int64_t kScanEvery = 5 * kMillisecond;
constexpr int64_t kFirstDumpAfter = 2 * kSecond, kLongestDumpPause = 60 * kSecond;

bool contains(const std::vector<Address>& addresses, Address wanted) noexcept {
  return std::find(addresses.begin(), addresses.end(), wanted) != addresses.end();
}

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

void Rounds::begin(int64_t now_ns, Scan scan) {
  now_ns_ = now_ns;
  since_ns_ = waiting_since_ns_ = kNull;
  wanted_loops_.clear();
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

bool Rounds::works_for(const Thread& thread, const Sight& sight, const Step& step,
                       const python::Node& node, bool insists) {
  if (sight.scope.step_id == step.id) return true;
  if (node.generator) {
    return contains(sight.generators, address_of(node.generator) - layout.generator_exceptions);
  }
  // A step from aco.begin is in no context. It gets its thread when nothing else has a claim.
  if (node.context || sight.scope.place || thread.address != address_of(step.thread)) return false;
  if (step.outer) return contains(sight.generators, address_of(step.outer));
  return insists || steps_.count_on(step.thread) == 1;
}

std::vector<Rounds::Reading> Rounds::read(const Step& step, const python::Node& node,
                                          bool insists) {
  std::vector<Thread*> candidates = {&threads_.at(address_of(step.thread))};
  for (const auto& [step_id, helper] : helpers_) {
    if (step_id == step.id) candidates.push_back(helper);
  }
  // Any thread may resume a generator.
  if (node.generator) {
    candidates.insert(candidates.end(), in_generators_.begin(), in_generators_.end());
  }
  candidates.resize(std::min(candidates.size(), kThreadsInRound));
  std::vector<Reading> readings;
  for (auto next = candidates.begin(); next != candidates.end(); ++next) {
    if (std::find(candidates.begin(), next, *next) != next) continue;
    const Sight* sight = threads_.look_at(**next, now_ns_);
    if (sight && works_for(**next, *sight, step, node, insists)) readings.push_back({*next, sight});
  }
  if (step.outer && (readings.empty() || readings.front().thread != candidates.front())) {
    wanted_loops_[address_of(step.thread)] = address_of(step.loop_context);
  }
  if (readings.empty() && read_suspended(step, node, candidates.front()->sight.tid)) {
    readings.push_back({nullptr, &suspended_});
  }
  return readings;
}

bool Rounds::read_suspended(const Step& step, const python::Node& node, int32_t tid) {
  constexpr int kTries = 4;
  Frames frames, earlier;
  for (int tries = 0; tries < kTries; ++tries, earlier = std::move(frames)) {
    const int64_t cpu_ns = thread_cpu_ns(tid);
    if (!tasks_.read_suspended(step, step.id, node, now_ns_, frames, suspended_.scope))
      return false;
    // If its loop ran meanwhile, the task may have moved on in the middle of the reading.
    if (thread_cpu_ns(tid) != cpu_ns && frames != earlier) continue;
    suspended_.state = State::Awaiting;
    suspended_.tid = tid;
    suspended_.describe(frames, writer_, now_ns_);
    return suspended_.stack_id != kNull;
  }
  writer_.lose("torn");
  return false;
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

std::optional<StackSampleRecord> Rounds::make_row(const Reading& reading, NameId role,
                                                  int64_t since_ns) {
  const auto [thread, sight] = reading;
  StackSampleRecord row;
  row.start_ns = std::max(since_ns, opened_ns_);
  if (thread) row.start_ns = std::max(row.start_ns, std::exchange(thread->covered_ns, now_ns_));
  if (row.start_ns >= now_ns_) return std::nullopt;
  row.end_ns = now_ns_;
  row.stack_id = sight->stack_id;
  row.pid = pid_;
  row.tid = sight->tid;
  row.holds_gil = thread && thread->address == gil_holder_;
  row.wants_gil = row.holds_gil ? 0 : sight->wants_gil;
  row.state = states_[static_cast<size_t>(sight->state)];
  row.role = role;
  return row;
}

bool Rounds::sample(Step& step, int64_t since_ns, bool insists) {
  if (std::exchange(step.sampled_ns, now_ns_) == now_ns_) return true;
  const auto node = read_node(memory_, address_of(step.node));
  if (!node || node->id != step.id) return false;
  const std::vector<Reading> readings = read(step, *node, insists);
  if (!is_on_board(step.place, step.id)) return false;

  // The rows of an overdue step tile it. Those of other steps stand for whole periods, so that
  // their sums are right however short the steps are.
  const bool is_overdue = now_ns_ >= step.overdue_at_ns;
  if (step.held) {
    if (is_overdue) step.held->start_ns = std::max(step.held->start_ns, step.start_ns);
    writer_.write(*std::exchange(step.held, std::nullopt));
  }
  const int64_t start_ns = step.covered_ns ? step.covered_ns
                           : is_overdue    ? step.start_ns
                                           : since_ns;
  since_ns_ = std::max(since_ns_, start_ns);
  if (readings.empty()) return true;
  step.covered_ns = now_ns_;
  judge_progress(step, *node, readings);
  bool runs = false;
  for (const Reading& reading : readings) {
    runs |= reading.sight->state == State::Running;
    auto row = make_row(reading, step_role_, start_ns);
    if (!row) continue;
    row->step_id = step.id;
    row->step_name = node->name;
    if (reading.sight->scope.step_id == step.id) row->span_id = reading.sight->scope.span_id;
    row->stalled_ns = now_ns_ - step.progressed_ns;
    if (is_overdue) {
      step.last_row = row;
      step.last_thread = reading.thread ? reading.thread->address : 0;
    }
    if (row->start_ns < step.start_ns && !step.held && !insists) {
      step.held = row;
    } else {
      writer_.write(*row);
    }
  }
  if (is_overdue && !runs && step.usual && now_ns_ - step.overdue_at_ns < kFirstDumpAfter &&
      (waiting_since_ns_ == kNull || step.start_ns < waiting_since_ns_)) {
    waiting_since_ns_ = step.start_ns;
  }
  return true;
}

void Rounds::sample_bystander(Address address, NameId role, int64_t since_ns) {
  Thread& thread = threads_.at(address);
  const Sight* sight = thread.covered_ns < now_ns_ ? threads_.look_at(thread, now_ns_) : nullptr;
  if (!sight) return;
  if (Step* step = steps_.at(sight->scope.place); step && step->id == sight->scope.step_id) {
    helpers_.emplace_back(step->id, &thread);
    sample(*step, since_ns);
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
      int64_t& covered_ns = threads_.at(step.last_thread).covered_ns;
      row.start_ns = std::max(row.start_ns, covered_ns);
      covered_ns = std::max(covered_ns, end_ns);
    }
    if (row.start_ns < row.end_ns) writer_.write(row);
  }
}

void Rounds::sample_loop(Address thread, int64_t since_ns) {
  const Sight* sight = threads_.look_at(threads_.at(thread), now_ns_);
  if (sight && sight->is_in_callback(loops_[thread]))
    sample_bystander(thread, loop_role_, since_ns);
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

void Rounds::sample_loops(int64_t since_ns) {
  for (const auto& [thread, context] : loops_) sample_loop(thread, since_ns);
}

void Rounds::sample_all_threads(int64_t since_ns) {
  for (const auto& [address, thread] : threads_.all()) {
    sample_bystander(address, address == gil_holder_ ? gil_role_ : other_role_, since_ns);
  }
}

}  // namespace aco::stacks
