#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>

#include "collectors/probes/sink.hpp"

namespace aco {

// This process's probes of one level, and the thread that runs them. They outlast a session for a
// while, so that recordings in quick succession share one load.
//
// The thread has a descriptor table of its own. So a forked child inherits no probe, and a host
// that closes all its descriptors detaches none. For the same reason the thread must own nothing
// that holds one of the host's descriptors, such as a recorder.
class ProbeService {
 public:
  enum class State { Unloaded, Loading, Ready, Failed };
  struct Status {
    State state;
    std::string problem;  // Why it failed, or else the probes that were refused.
  };

  // Under the GIL. See probes_obstacle() for `asked_for`.
  static ProbeService& of(ProbeLevel level, bool asked_for);

  // Starts loading, unless that is done. Does not wait.
  Status prepare();
  Status status();
  // False unless the probes are ready. The sink begins once its session has, and must be removed.
  bool add(ProbeSink& sink);
  // Waits for the sink's last round.
  void remove(ProbeSink& sink);
  // Waits until loading has ended and new sinks have begun, and with `flush` until they are
  // up to date.
  Status settle(int64_t timeout_ns, bool flush = false);

 private:
  struct Entry {
    ProbeSink* sink;
    ProbeSink::Round round;
  };

  explicit ProbeService(ProbeLevel level) : level_(level) {}
  uint64_t ask();
  void run() noexcept;
  void serve(Probes& probes);
  // Returns when the next round is due.
  int64_t run_round(Probes& probes, const std::vector<Entry>& entries);
  void attach_as_needed(Probes& probes, const std::vector<Entry>& entries, int64_t now);

  const ProbeLevel level_;
  std::atomic<bool> asked_for_ = false;

  // The thread's own.
  std::set<int> followed_;
  int64_t busy_until_ns_ = 0, used_ns_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  Status status_ = {State::Unloaded, ""};
  std::vector<Entry> entries_;
  uint64_t rounds_asked_ = 0, rounds_done_ = 0;
  int64_t wanted_ns_ = 0;
};

}  // namespace aco
