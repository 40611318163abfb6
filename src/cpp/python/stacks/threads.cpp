#include "python/stacks/threads.hpp"

#include "collectors/stacks/thread_activity.hpp"
#include "python/context_stack.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostThreads = 1 << 14;

bool read_state(const OwnMemory& memory, Address address, PyThreadState& state) noexcept {
  // The main interpreter's address never changes, so asking for it needs no GIL.
  return memory.read(address, state) && state.interp == PyInterpreterState_Main();
}

}  // namespace

void Sight::describe(const Frames& frames, SampleWriter& writer, int64_t now_ns) {
  locations.clear();
  generators.clear();
  is_in_stream = std::any_of(frames.begin(), frames.end(),
                             [](const Frame& frame) { return frame.code->is_stream; });
  fingerprint = 1;
  for (const Frame& frame : frames) {
    const int32_t line = frame.line;
    locations.push_back({&frame.code->function, line});
    if (frame.is_in_generator) generators.push_back(frame.address - layout.generator_frame);
    // The library's variables change in a loop that only polls, too.
    if (frame.code->is_standard && !is_in_stream) continue;
    fingerprint = (fingerprint * 31 + static_cast<uint64_t>(line)) * 31 + frame.variables_hash;
  }
  stack_id = writer.add_stack(locations, now_ns);
}

Thread& Threads::at(Address address) {
  Thread& thread = threads_[address];
  thread.address = address;
  return thread;
}

std::optional<Address> Threads::update(Thread& thread) {
  PyThreadState state;
  if (!read_state(memory_, thread.address, state)) return std::nullopt;
  // A new thread may have the address of one that has ended.
  if (std::exchange(thread.id, state.id) != state.id) {
    thread.context_version = UINT64_MAX;
    thread.sight.jobs = {};
    thread.sampled = {};
  }
  thread.runs_generator =
      address_of(state.exc_info) - thread.address >= sizeof state && state.exc_info;
  // Any other way into a step is to begin it, which the board tells of.
  if (std::exchange(thread.context_version, state.context_ver) != state.context_ver) {
    thread.step_id = scope_in(memory_, address_of(state.context), generation_, {}).step_id;
  }
  return address_of(state.next);
}

void Threads::scan(size_t most) {
  // An ended thread's memory may look alive, so only the whole list shows that it has gone.
  const bool lists_all = threads_.size() <= most || threads_.size() > 2 * count_when_listed_;
  std::map<Address, Thread> listed;
  const uint64_t newest_before = newest_id_;
  // The list is newest first.
  std::optional<Address> next = memory_.word_at(layout.first_thread);
  while (next && *next && listed.size() < kMostThreads && !listed.count(*next)) {
    at(*next);
    Thread& thread = listed.insert(threads_.extract(*next)).position->second;
    next = update(thread);
    if (next) newest_id_ = std::max(newest_id_, thread.id);
    if (!lists_all && thread.id <= newest_before) break;
  }
  if (next == Address{0}) {
    threads_.clear();
    count_when_listed_ = listed.size();
  }
  threads_.merge(listed);
  for (size_t count = 0; !lists_all && count < most && !threads_.empty(); ++count) {
    auto found = threads_.upper_bound(cursor_);
    if (found == threads_.end()) found = threads_.begin();
    cursor_ = found->first;
    if (!update(found->second)) threads_.erase(found);
  }
}

bool Threads::read(Thread& thread, int64_t now_ns) {
  constexpr int kTries = 3;
  Sight& sight = thread.sight;
  Frames& frames = walked_;
  PyThreadState state, after;
  bool has_run = false;
  const Address job_before = sight.jobs.future;
  for (int tries = 0;; ++tries) {
    sight.read_ns = boot_ns();
    if (!read_state(memory_, thread.address, state)) return false;
    if (tries == kTries) {
      writer_.lose("torn");
      return false;
    }
    // look_at() has just read the clock, if it knew which.
    const auto tid = static_cast<int32_t>(state.native_thread_id);
    if (std::exchange(sight.tid, tid) != tid || tries > 0) thread.cpu_ns = thread_cpu_ns(tid);
    sight.cpu_ns = thread.cpu_ns;
    sight.context = address_of(state.context);
    const bool is_whole = frames_.walk(thread.address, frames);
    if (is_whole && frames.empty()) return false;
    has_run = sight.cpu_ns == kNull || thread_cpu_ns(tid) != sight.cpu_ns;
    if (!is_whole) frames.clear();
    if (has_run ? !frames_.settle(thread.address, frames) : !is_whole) continue;
    sight.scope = scope_in(memory_, sight.context, generation_, frames);
    // The frames and the scope must be of the same task.
    if (!read_state(memory_, thread.address, after) || after.context_ver != state.context_ver) {
      continue;
    }
    if (!has_run) frames_.known().add(frames);
    break;
  }
  sight.describe(frames, writer_, now_ns);
  sight.jobs.read(frames, memory_, frames_);
  if (sight.scope.place) {
    thread.step_id = sight.scope.step_id;
  } else if (sight.jobs.context) {
    sight.scope = scope_in(memory_, sight.jobs.context, generation_, {});
  }
  // A job can begin, and go to sleep, before the task that submitted it has tied it to a future.
  thread.needs_second_look = sight.jobs.future != job_before && !sight.scope.place;
  set_state(thread, has_run && sight.cpu_ns != kNull);
  return sight.stack_id != kNull;
}

void Threads::set_state(Thread& thread, bool is_known_to_run) {
  Sight& sight = thread.sight;
  const auto activity = is_known_to_run ? Activity{true, 0} : activity_of(sight.tid);
  const bool is_running = activity ? activity->is_running : gil_holder() == thread.address;
  sight.state = is_running ? State::Running : State::Waiting;
  sight.wants_gil =
      activity && activity->futex ? *activity->futex - layout.gil < layout.gil_bytes : kNull32;
  thread.state_round = round_;
}

void Threads::update_state(Thread& thread, int64_t now_ns) {
  // After a longer sleep, the wait for a CPU is too small a part to matter.
  if (thread.state_round != round_ && thread.sight.state == State::Waiting &&
      now_ns - thread.ran_ns < kSecond) {
    set_state(thread, false);
  }
}

void Threads::check_for_running(Thread& thread, int64_t now_ns) const noexcept {
  const int64_t cpu_ns = thread_cpu_ns(thread.sight.tid);
  if (std::exchange(thread.cpu_ns, cpu_ns) != cpu_ns || cpu_ns == kNull) thread.ran_ns = now_ns;
}

const Sight* Threads::look_at(Thread& thread, int64_t now_ns) {
  if (std::exchange(thread.checked_round, round_) != round_) {
    check_for_running(thread, now_ns);
    if (thread.cpu_ns == kNull || thread.cpu_ns != thread.sight.cpu_ns ||
        thread.needs_second_look || now_ns - thread.seen_ns > SampleWriter::kIdsLast / 2) {
      thread.seen_ns = read(thread, now_ns) ? now_ns : 0;
    }
  }
  return thread.seen_ns ? &thread.sight : nullptr;
}

// An event loop enters a context for every callback.
bool Threads::is_in_callback(const Sight& sight, Address loop_context) const noexcept {
  int entered;
  return sight.context && sight.context != loop_context &&
         memory_.read(sight.context + layout.context_entered, entered) && entered;
}

Address Threads::gil_holder() const noexcept {
  char gil[32];
  const size_t holder = layout.gil_holder - layout.gil, locked = layout.gil_locked - layout.gil;
  return memory_.read(layout.gil, gil) && field_at<int>(gil, locked) == 1
             ? field_at<Address>(gil, holder)
             : 0;
}

}  // namespace aco::stacks
