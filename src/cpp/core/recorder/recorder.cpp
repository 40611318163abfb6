#include "core/recorder/recorder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/clock.hpp"
#include "base/thread.hpp"
#include "base/warning.hpp"
#include "collectors/stacks/signals.hpp"
#include "core/drain/recovery.hpp"
#include "core/recorder/drain_pace.hpp"
#include "core/recorder/notes.hpp"
#include "core/ring/writer.hpp"

namespace aco {
namespace {

using std::chrono::nanoseconds;

constexpr int64_t kSetSpaceAsideAfter = kSecond;
// A light load is written this often. Until then the rings keep it safe.
constexpr int64_t kWriteEvery = 500 * kMillisecond;
constexpr int64_t kPublishWhileServedEvery = 10 * kSecond;
constexpr int64_t kLookForCloseEvery = 200 * kMillisecond;
// The kernel counts some totals in ticks of this length.
constexpr int64_t kShortestInterval = 10 * kMillisecond;
constexpr int64_t kSweepEvery = 10 * kSecond;
// After a sweep that found nothing among many rings, the drain rests this many times as long.
constexpr int64_t kSweepRestRatio = 10'000, kLongestSweepRest = 120 * kSecond;
// After a sweep that found something, as it does in a server that forks for each request.
constexpr int64_t kSweepAgainAfter = 500 * kMillisecond;

ArenaOrigin describe_origin(const RecorderOptions& options) {
  ArenaOrigin origin = {};
  const std::optional<FolderId> folder = identify_spool(options.spool_folder);
  const std::optional<uint64_t> ordinal =
      folder ? reserve_ledger(options.spool_folder) : std::nullopt;
  if (!ordinal) throw_errno("cannot write to", options.spool_folder);
  origin.pid = getpid();
  origin.parent_pid = getppid();
  origin.start_ns = boot_ns();
  origin.ordinal = *ordinal;
  origin.max_spool_bytes = options.max_spool_bytes;
  origin.spool_device = folder->device;
  origin.spool_inode = folder->inode;
  options.spool_folder.copy(origin.spool_path, sizeof origin.spool_path - 1);
  return origin;
}

std::shared_ptr<Arena> make_arena(const RecorderOptions& options, const ArenaOrigin& origin) {
  try {
    return Arena::create(options.ring_folder, options.ring_bytes, origin);
  } catch (const std::system_error& error) {
    // These are no fault of the folder's, and may pass.
    const int code = error.code().value();
    if (code == EMFILE || code == ENFILE || code == ENOMEM) throw;
    std::shared_ptr<Arena> arena = Arena::create_private(options.ring_bytes, origin);
    warn_once(Fault::PrivateRings,
              std::string(error.what()) +
                  ". Recording goes on, but a crash would lose its last half second. " +
                  (code == ENOSPC ? "Make room there, or set" : "Set") +
                  " ACO_RING_DIR to another tmpfs.");
    return arena;
  }
}

bool has_few_threads() {
  constexpr nlink_t kFewThreads = 16;
  struct stat tasks;
  // A folder's links are its subfolders, and two more.
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink <= kFewThreads + 2;
}

// So that aco-collect sees a step hang that began before it was there.
void repeat_beginnings(const std::shared_ptr<Arena>& arena, const OpenSteps::ById& steps) {
  if (steps.empty()) return;
  RingWriter rings(arena);
  for (const auto& [id, step] : steps) {
    rings.switch_thread(narrowed(step.tid));
    rings.write(step.record);
  }
}

void warn_of_losses(const ArenaHeader& header, const std::string& spool_error) {
  if (!spool_error.empty()) {
    warn_once(Fault::Spool, spool_error + ". Events are counted as dropped until it works again.");
  }
  if (std::any_of(std::begin(header.overflowed), std::end(header.overflowed),
                  [](auto& count) { return count != 0; })) {
    warn_of_full_rings();
  }
  if (header.names_full) {
    warn_once(Fault::NamesFull,
              "too many distinct names; new ones are recorded as \"(too many names)\". "
              "Keep ids and other changing values out of names.");
  }
  if (header.invalid) {
    warn_once(
        Fault::InvalidValue,
        "a counter's value, a step's items or a count of tokens was not a number, an attribute "
        "was a container or came after its step, or a kernel came without its times; "
        "the session counts these.");
  }
}

}  // namespace

Recorder::Recorder(RecorderOptions options, std::shared_ptr<Arena> arena,
                   std::unique_ptr<ThreadSource> thread_source)
    : options_(std::move(options)),
      arena_(std::move(arena)),
      names_(*arena_),
      drain_(Drain::try_take(arena_)),
      spool_(*arena_, options_.spool_folder),
      thread_source_(std::move(thread_source)),
      close_ns_(options_.close_ns) {
  arena_->header().forked = options_.forked;
  if (geteuid() == 0) brokered_.emplace(options_.spool_folder, options_.max_spool_bytes);
  if (geteuid() == 0 || access(options_.spool_folder.c_str(), W_OK) != 0) spool_.keep_files_open();
  if (!arena_->path().empty() && !wire::socket_paths(options_.link.socket).empty()) {
    link_.emplace(*arena_, options_.link, terms_, [this] { return stopping(); });
  }
  if (options_.starts_in_background) {
    // A first reading from before the first step is worth a moment, but it reads every thread.
    if (options_.sample_period_ns && !options_.forked && has_few_threads()) start_sampling();
    return;
  }
  if (!options_.forked) {
    arena_->set_space_aside();
    // So that no writer has to wait for memory.
    arena_->reserve_pages(arena_->page_count());
  }
  if (options_.sample_period_ns) start_sampling();
}

void Recorder::start_sampling() {
  const bool defers = terms_.samples_system;
  const bool is_covered = thread_source_ && thread_source_->open(*this, defers);
  system_.emplace(names_, thread_source_.get(), defers, is_covered);
  if (defers || !options_.sample_self) return;
  // Now if it can be, so that even a session that ends at once has a sample.
  if (boot_ns() >= options_.open_ns) {
    system_->watch(getpid());
  } else {
    watch(getpid());
  }
}

std::shared_ptr<Recorder> Recorder::start(RecorderOptions options,
                                          std::unique_ptr<ThreadSource> thread_source) {
  limit_dead_arenas(options.ring_folder, options.forked);
  const ArenaOrigin origin = describe_origin(options);
  std::shared_ptr<Arena> arena;
  try {
    arena = make_arena(options, origin);
    // A forked child leaks its copy: the condition variable's destructor would wait for threads
    // that the child does not have.
    const std::shared_ptr<Recorder> recorder(new Recorder(options, arena, std::move(thread_source)),
                                             [](Recorder* self) {
                                               if (self->in_owner()) delete self;
                                             });
    if (!recorder->drain_) throw std::runtime_error("cannot lock " + arena->path());
    // Without it, nobody would find the rings if the process were killed.
    if (!recorder->spool_.write_ledger(ProcessState::Running)) {
      throw_errno("cannot write to", options.spool_folder);
    }
    start_background_thread("aco-drain", [recorder] { recorder->run_drain(); });
    return recorder;
  } catch (...) {
    if (arena) arena->remove_file();
    remove_process(options.spool_folder, origin.ordinal);
    throw;
  }
}

bool Recorder::in_owner() const noexcept { return arena_->origin().pid == getpid(); }

std::optional<Placement> Recorder::placement() const {
  return in_owner() && link_ ? link_->placement() : std::nullopt;
}

void Recorder::watch(int pid) {
  if (!in_owner()) return;
  const std::lock_guard lock(mutex_);
  pids_to_watch_.push_back(pid);
  changed_.notify_all();
}

void Recorder::end_interval() {
  const std::lock_guard lock(mutex_);
  interval_is_ended_ = true;
  changed_.notify_all();
}

bool Recorder::flush(int64_t timeout_ns) {
  if (!in_owner()) return false;
  if (thread_source_) thread_source_->flush(timeout_ns);
  std::unique_lock lock(mutex_);
  const uint64_t flush = ++flushes_asked_;
  arena_->header().bell.ring();
  return changed_.wait_for(lock, nanoseconds(timeout_ns),
                           [&] { return flushes_done_ >= flush || finished_; });
}

void Recorder::stop() {
  if (!in_owner()) return;
  const std::lock_guard lock(mutex_);
  close_ns_.store(std::min(close_ns(), boot_ns()), std::memory_order_relaxed);
  stopping_.set();
  stacks::wake_samplers();
  arena_->header().bell.ring();
  changed_.notify_all();
}

bool Recorder::wait_until_finished(int64_t timeout_ns) {
  if (!in_owner()) return false;
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, nanoseconds(timeout_ns), [&] { return finished_; });
}

Recorder::Hold Recorder::hold() {
  const std::lock_guard lock(mutex_);
  if (holds_ended_) return nullptr;
  ++holds_;
  return Hold(this, [self = shared_from_this()](void*) {
    if (!self->in_owner()) return;
    const std::lock_guard released(self->mutex_);
    --self->holds_;
    self->changed_.notify_all();
  });
}

void Recorder::add_collector(const char* thread_name, const char* collector,
                             std::function<void()> collect) {
  const auto fail = [this, collector](const std::exception& error) {
    warn(std::string("the ") + collector + " collector is off: " + error.what());
    RingWriter rings(arena_);
    note_state(names_, rings, collector, "failed", error.what());
  };
  const Hold held = in_owner() ? hold() : nullptr;
  if (!held) return;
  try {
    start_background_thread(thread_name, [held, fail, collect = std::move(collect)] {
      try {
        collect();
      } catch (const std::exception& error) {
        fail(error);
      }
    });
  } catch (const std::exception& error) {
    fail(error);
  }
}

void Recorder::wait_for_holds(bool draining) {
  stop();
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, nanoseconds(DrainPace::kBusyPoll), [&] { return holds_ == 0; })) {
    lock.unlock();
    if (draining) drain_->run(*this);
    lock.lock();
  }
  holds_ended_ = true;
}

void Recorder::run_drain() noexcept {
  if (options_.on_start) options_.on_start(*this);
  if (options_.sample_period_ns) {
    add_collector("aco-sampler", "system", [this] {
      if (!system_) start_sampling();
      RingWriter rings(arena_);
      sample_until_stopped(rings);
      if (thread_source_) thread_source_->close(rings);
      system_.reset();
    });
  }
  try {
    if (link_) link_->await_welcome();
    drain_until_stopped();
    wait_for_holds(true);
    count_missed_steps();
    if (options_.owns_session) close_spool(options_.spool_folder, close_ns());
    drain_->run(*this);
    if (link_) link_->settle();
    if (link_) link_->end();
    publish(ProcessState::Finished);
    if (!arena_->remove_file()) {
      arena_->header().finished = 1;
      arena_->shrink();
    }
    brokered_.reset();
    withdraw_if_unused(*arena_, options_.spool_folder);
  } catch (const std::exception& error) {
    // The arena stays, to be recovered when this process has ended.
    warn_once(Fault::Spool, error.what());
    wait_for_holds(false);
  }
  if (link_) link_->disconnect();
  const std::lock_guard lock(mutex_);
  finished_ = true;
  changed_.notify_all();
}

void Recorder::drain_until_stopped() {
  int64_t now = boot_ns();
  const int64_t set_aside_at = now + kSetSpaceAsideAfter;
  int64_t written_at = now, look_for_close_at = now;
  // Only a session that has an owner is ever closed, and those greet no daemon.
  const bool awaits_close = !options_.owns_session && options_.link.greeting.empty();
  DrainPace pace(*arena_, now);
  // A forked process may be about to end, and has seen to it that dead rings do not pile up.
  int64_t sweep_at = options_.forked ? now + kSweepAgainAfter : now;
  bool lacks_space = options_.starts_in_background && !options_.forked;
  size_t pages_kept = 0;
  for (;;) {
    if (now >= sweep_at) {
      const int64_t cpu_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
      const bool found = sweep_dead_arenas(options_.ring_folder, [&] {
        // This process's own records come first.
        return arena_->claimed_count() < arena_->page_count() / 4;
      });
      const int64_t rest_ns = kSweepRestRatio * (read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
      sweep_at =
          now + (found ? kSweepAgainAfter : std::clamp(rest_ns, kSweepEvery, kLongestSweepRest));
    }
    const uint32_t rung = arena_->header().bell.count();
    std::unique_lock lock(mutex_);
    if (sampler_rests_ && !terms_.samples_system) changed_.notify_all();
    const bool has_work = stopping() || flushes_asked_ > flushes_done_;
    lock.unlock();
    const int64_t wake_at = std::min(
        {written_at + kWriteEvery, close_ns(), awaits_close ? look_for_close_at : INT64_MAX});
    pace.sleep(has_work || (link_ && link_->has_news()) ? 0 : wake_at, rung,
               steady_.load(std::memory_order_relaxed));
    lock.lock();
    if (stopping()) return;
    const uint64_t flush = flushes_asked_;
    bool asked = flush > flushes_done_;
    lock.unlock();

    now = boot_ns();
    if (now >= close_ns()) return;
    if (link_ && link_->poll()) asked = true;
    if (link_) repeat_beginnings(arena_, link_->take_steps_to_repeat());
    if (now >= look_for_close_at) {
      if (spool_is_closed(options_.spool_folder)) return;
      look_for_close_at = now + kLookForCloseEvery;
    }
    // Not at once, since the process may be one of many that each end soon.
    if (now >= set_aside_at && std::exchange(lacks_space, false)) arena_->set_space_aside();
    // Ahead of the writers, so that only a burst has to grow the arena itself.
    arena_->reserve_pages(2 * arena_->claimed_count());
    const bool due = asked || now - written_at >= kWriteEvery;
    if (due) count_missed_steps();
    if (!due && arena_->claimed_count() < pages_kept + pace.batch_pages()) continue;

    const size_t records = drain_->run(*this);
    pages_kept = std::min(arena_->claimed_count(), pages_kept + pace.batch_pages());
    if (!due) continue;
    written_at = now;
    if (link_ && asked) link_->settle();
    if (records || asked) publish_progress(now, asked);
    lock.lock();
    flushes_done_ = flush;
    if (asked) changed_.notify_all();
  }
}

void Recorder::count_missed_steps() {
  // Relaxed: a plain counter.
  const uint64_t count =
      options_.missed_steps ? options_.missed_steps->exchange(0, std::memory_order_relaxed) : 0;
  if (count == 0) return;
  RingWriter rings(arena_);
  note_loss(names_, rings, "steps", "no_recorder", static_cast<int64_t>(count));
}

void Recorder::publish(ProcessState state) {
  spool_.write_ledger(state);
  warn_of_losses(arena_->header(), spool_.error());
}

// While aco-collect takes every batch, the ledger has nothing new to say but the time.
void Recorder::publish_progress(int64_t now_ns, bool is_asked_for) {
  const bool has_written = std::exchange(has_written_, false);
  if (!has_written && !is_asked_for && now_ns < publish_at_ns_) {
    return warn_of_losses(arena_->header(), spool_.error());
  }
  publish(ProcessState::Running);
  const bool is_served = !has_written && arena_->header().served_until_ns != 0;
  publish_at_ns_ = now_ns + (is_served ? kPublishWhileServedEvery : 0);
}

bool Recorder::write(const Batch& batch) {
  has_written_ = true;
  return spool_.write(batch);
}

void Recorder::sample_until_stopped(RingWriter& rings) {
  if (options_.open_ns > boot_ns() && !sleep_until(options_.open_ns)) return;

  const int64_t period = options_.sample_period_ns;
  for (int64_t next = boot_ns() + period;;) {
    std::unique_lock lock(mutex_);
    const auto is_wanted = [&] { return stopping() || !pids_to_watch_.empty(); };
    if (system_->defers_to_daemon()) {
      sampler_rests_ = true;
      changed_.wait(lock, [&] { return is_wanted() || !terms_.samples_system; });
      sampler_rests_ = false;
    }
    changed_.wait_for(lock, nanoseconds(next - boot_ns()),
                      [&] { return is_wanted() || interval_is_ended_; });
    const bool is_ended = std::exchange(interval_is_ended_, false);
    const std::vector<int> pids = std::exchange(pids_to_watch_, {});
    const bool last = stopping();
    lock.unlock();

    const int64_t now = boot_ns();
    if (is_ended && now - (next - period) >= kShortestInterval) next = std::min(next, now);
    if (last || now >= next) {
      system_->take_sample(rings, terms_.samples_system, last);
      // After a stall, slots that were missed are skipped; the next interval covers them.
      next += (std::max<int64_t>(now - next, 0) / period + 1) * period;
    }
    if (last) return;
    for (const int pid : pids) system_->watch(pid);
  }
}

}  // namespace aco
