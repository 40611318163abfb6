#pragma once

#include <condition_variable>

#include "daemon/engine/process.hpp"
#include "daemon/engine/telemetry.hpp"

namespace aco::engine {

struct Event {
  enum class Kind { Arrived, Left, Died, Outlier, Request };
  struct Step {
    std::string name;
    int64_t id, start_ns, end_ns;
  };

  Kind kind;
  Profile profile;  // For a request: its number, its sender and its body.
  int64_t time_ns = 0;
  std::vector<Step> steps = {};  // The outlier, or those left open.
  int64_t took_ns = 0, median_ns = 0, threshold_ns = 0;
  bool by_gpu_time = false;
  Shape shape = {};
};

struct NamedRollup {
  Profile profile;
  std::string name;
  Rollup rollup;
  std::map<std::string, int64_t> device_untimed = {};  // With the reasons as text.
};

// What one user may still spend. Both credits are earned back with time.
struct User {
  double cpu_credit_ns = 0, byte_credit = 0;
  // Its use count is the number of the user's connections. Each holds a copy until its descriptors
  // are closed.
  std::shared_ptr<char> seat = std::make_shared<char>();
};

// The processes that the daemon knows, and the sessions that they are written to. It has no thread.
// Callers must hold `mutex`, except to use `telemetry`.
class Registry {
 public:
  explicit Registry(const Limits& first) { configure(first); }
  void configure(const Limits& changed);

  User& user(uid_t uid);
  // Adds a process, and announces its arrival so that Python gives it a session.
  Process& add(Profile profile, int64_t inner_pid);
  // Marks a process as ended. It is kept until its flight recorder has expired.
  void end(Process& process);
  Process* find(uint64_t key) noexcept;
  // Looks only among the processes that have not ended.
  Process* find_pid(int pid) noexcept;
  template <typename Visit>
  void for_each_live(Visit visit) {
    for (auto& [key, process] : processes_) {
      if (process.ended_ns == kNull) visit(process);
    }
  }
  size_t name_bytes_left(const Process& asking) const noexcept;
  size_t flight_bytes() const noexcept;
  // Shrinks the flight recorders to the limit, at the cost of the user who holds most.
  void limit_memory();

  // These throw, and change nothing, if a file cannot be made.
  void open_session(const Spool& spool, uid_t uid);
  void admit(Process& process, const std::string& spool);
  // Moves its processes to the open session `successor`, which may be empty if there are none.
  void close_session(const std::string& spool, const std::string& successor);
  struct SessionSize {
    uint64_t size_bytes;
    size_t processes;
  };
  SessionSize size_of(const std::string& spool);

  std::vector<Frozen> freeze(const std::vector<uint64_t>& keys);
  // For steps that the daemon missed, whose process it may never have known.
  void add_rollup(NamedRollup rollup);
  std::vector<NamedRollup> take_rollups();
  void announce(Event event);
  // Announces the worst of the process's steps that have been judged, if that is an outlier.
  void review_steps(Process& process);
  // Earns credit, writes what the samplers have found, and forgets what is too old.
  void tick(int64_t now_ns);

  const int64_t started_ns = boot_ns();
  std::mutex mutex;
  std::condition_variable changed;
  Limits limits;
  Counters counters;
  Telemetry telemetry;
  std::vector<Event> events;
  bool stopping = false;

 private:
  struct Session {
    Session(const Spool& place, uid_t owner, Track::Accounts accounts);
    const uid_t uid;
    const std::shared_ptr<Spool> spool;
    Track gpus;
    // Its place in the log of the GPUs' findings, and whether it has had a process since then.
    uint64_t next_finding = 0;
    bool had_process = false;
  };

  Track::Accounts accounts_of(uid_t uid) { return {limits, counters, user(uid).byte_credit}; }
  void collect_rollups(Process& process);
  void sample_gpus_into(Session& session, int64_t since_ns);
  void limit_details();
  void forget_old(int64_t now_ns);

  std::map<uid_t, User> users_;
  std::map<uint64_t, Process> processes_;
  std::map<std::string, Session> sessions_;
  std::vector<NamedRollup> rollups_;
  uint64_t latest_key_ = 0;
  int64_t ticked_ns_ = boot_ns(), flushed_ns_ = boot_ns();
};

}  // namespace aco::engine
