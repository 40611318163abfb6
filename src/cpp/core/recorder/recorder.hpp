#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/branch.hpp"
#include "base/flag.hpp"
#include "core/drain/drain.hpp"
#include "core/link/link.hpp"
#include "core/recorder/system_collector.hpp"
#include "core/recorder/thread_source.hpp"
#include "core/ring/names.hpp"
#include "core/spool/broker.hpp"
#include "core/spool/writer.hpp"

namespace aco {

class Recorder;

struct RecorderOptions {
  std::string spool_folder;  // Absolute, and already there.
  std::string ring_folder;
  size_t ring_bytes = 0;
  uint64_t max_spool_bytes = 0;
  int64_t sample_period_ns = 0;  // 0 for no sampler.
  bool sample_self = true;
  bool owns_session = false;  // The session ends when this recorder stops.
  // Events that start outside this window are not recorded. The recorder stops at its end, or when
  // the session's owner closes the spool.
  int64_t open_ns = 0;
  int64_t close_ns = INT64_MAX;
  LinkOptions link = {};
  // The caller is serving a request, so whatever takes time is left to the recorder's threads.
  bool starts_in_background = false;
  // A forked process may be one of many that each end soon. Its rings grow only as they are needed.
  bool forked = false;
  // Steps that found no recorder. This one takes them from there, and counts them as dropped.
  std::atomic<uint64_t>* missed_steps = nullptr;
  // Called on the drain's thread, to start collectors without delaying the caller.
  std::function<void(Recorder&)> on_start = {};
};

// One process's share of a session: its arena, and the threads that drain it and sample the
// system. Those threads never touch Python. In a forked child every method does nothing.
class Recorder : public std::enable_shared_from_this<Recorder>, private BatchSink {
 public:
  // While one exists, a recorder that has stopped keeps draining and does not finish.
  using Hold = std::shared_ptr<void>;

  // Throws when the spool cannot be written. A source is of use only with a sampler.
  static std::shared_ptr<Recorder> start(RecorderOptions options,
                                         std::unique_ptr<ThreadSource> thread_source = nullptr);

  const std::shared_ptr<Arena>& arena() const noexcept { return arena_; }
  NameTable& names() noexcept { return names_; }
  // Ids from here on belong to this process alone within its session.
  int64_t first_id() const noexcept {
    return static_cast<int64_t>(arena_->origin().ordinal << kIdCountBits) + 1;
  }
  // Both relaxed: an event that slips past the end is cut when the session is read.
  bool covers(int64_t time_ns) const noexcept {
    return !rarely(time_ns < options_.open_ns) && !rarely(time_ns >= close_ns());
  }
  bool stopping() const noexcept { return stopping_.is_set(); }

  // For a process that is being timed and has no bursts: the drain wakes often only if it must.
  // Relaxed: at worst the drain polls fast once more.
  void expect_steady_load() noexcept { steady_.store(true, std::memory_order_relaxed); }
  const RecorderOptions& options() const noexcept { return options_; }
  DaemonTerms& terms() noexcept { return terms_; }
  // As of the latest flush. Empty unless aco-collect takes the records.
  std::optional<Placement> placement() const;
  // Null once the recorder has finished.
  Hold hold();
  // Runs `collect` on a thread of its own, under a hold. If it throws, that is said and noted.
  void add_collector(const char* thread_name, const char* collector, std::function<void()> collect);
  // For collectors. Returns early, and false, when the recorder stops.
  bool sleep_until(int64_t time_ns) const noexcept { return !stopping_.wait_until(time_ns); }

  // Samples another process as well.
  void watch(int pid);
  // Has the system's sampler end its interval now.
  void end_interval();
  // Waits until all that is committed is in the spool. False if that took too long.
  bool flush(int64_t timeout_ns);
  // Returns at once. The threads write what is left, then remove the arena.
  void stop();
  bool wait_until_finished(int64_t timeout_ns);

 private:
  Recorder(RecorderOptions options, std::shared_ptr<Arena> arena,
           std::unique_ptr<ThreadSource> thread_source);

  bool hand_over(const Batch& batch) override { return link_ && link_->hand_over(batch); }
  bool write(const Batch& batch) override;

  void run_drain() noexcept;
  void drain_until_stopped();
  void count_missed_steps();
  void start_sampling();
  void publish(ProcessState state);
  void publish_progress(int64_t now_ns, bool is_asked_for);
  void wait_for_holds(bool draining);
  void sample_until_stopped(RingWriter& rings);
  bool in_owner() const noexcept;
  int64_t close_ns() const noexcept { return close_ns_.load(std::memory_order_relaxed); }

  const RecorderOptions options_;
  const std::shared_ptr<Arena> arena_;
  NameTable names_;
  std::optional<Drain> drain_;
  SpoolWriter spool_;
  std::optional<BrokeredSpool> brokered_;
  std::optional<SystemCollector> system_;
  // After all that it uses, so that it goes first.
  const std::unique_ptr<ThreadSource> thread_source_;
  std::atomic<int64_t> close_ns_;
  std::atomic<bool> steady_ = false;
  Flag stopping_;  // Set under the mutex.
  DaemonTerms terms_;
  std::optional<Link> link_;
  // These two are the drain's. See publish_progress.
  bool has_written_ = false;
  int64_t publish_at_ns_ = 0;

  // Never held across I/O, so no caller can be stuck behind a slow disk.
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t flushes_asked_ = 0, flushes_done_ = 0;
  std::vector<int> pids_to_watch_;
  size_t holds_ = 0;
  bool holds_ended_ = false, finished_ = false, interval_is_ended_ = false;
  bool sampler_rests_ = false;  // While aco-collect samples this process.
};

}  // namespace aco
