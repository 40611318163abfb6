#pragma once

#include "daemon/engine/remote_arena.hpp"
#include "daemon/engine/track.hpp"

namespace aco::engine {

// Who a process is. All but the greeting comes from the kernel.
struct Profile {
  uint64_t key = 0;  // Never reused.
  int pid = 0;       // 0 if it is outside the daemon's pid namespace.
  uid_t uid = 0;
  bool instrumented = false;
  std::string greeting;
};

using Totals = std::map<std::string_view, int64_t>;

// All that the daemon keeps of one process.
struct Process {
  Process(Profile who, int64_t own_pid, Track::Accounts accounts);
  Process(const Process&) = delete;

  Track& track_of(wire::Role role);
  template <typename Visit>
  void for_each_track(Visit visit) {
    visit(main);
    if (kernels) visit(*kernels);
  }
  // Takes account of what a recorder has sent.
  void observe(wire::Role role, const RecordBuffer& rows, const wire::Omissions& omissions);
  // Acts on the steps that have been judged since the last call. Returns an outlier, if one is due.
  std::optional<Outlier> review_steps();
  // Bounds the memory for what is known of its steps and stacks.
  void limit_details(size_t most_bytes);
  size_t detail_bytes() const noexcept;
  // Tells the rolling session of the steps that have been open for longer than is ordinary for
  // their name, and after a death of all that were open.
  void store_open_steps();
  // From the daemon's own samplers.
  template <typename Record>
  void add_sample(const Record& record) {
    main.pending.add(record);
    if constexpr (Record::kTable != Table::OsEvents) add_to_totals(record);
  }
  // A stack of a process that does not use aco.
  void add_outside_sample(StackSampleRecord sample, std::string_view state,
                          const std::vector<Frame>& frames);
  void add_to_totals(const SystemRecord& row);
  void add_to_totals(const ThreadRecord& row);
  void add_to_totals(const CgroupMemoryRecord& row);
  void add_to_total(std::string_view name, int64_t value);
  size_t flight_bytes() const noexcept;
  size_t name_bytes() const noexcept;
  Identity identity() const noexcept;

  const Profile profile;
  // The pid as the process itself sees it, and the namespace that it is valid in.
  const int64_t inner_pid;
  uint64_t pid_namespace = 0;

  Track::Accounts accounts;
  Track main;
  std::optional<Track> kernels;
  std::shared_ptr<Spool> spool;  // Null until it has been admitted, and once it has ended.
  bool is_sampled = false, died = false;
  int64_t ended_ns = kNull;

  Rollups rollups;
  OpenSteps open_steps;
  StepJudge judge{main.names, rollups, open_steps, accounts.limits};
  int64_t next_outlier_ns = 0, last_excess_ns = 0;
  uint64_t steps = 0, records = 0, dropped = 0, spans_skipped = 0;
  Totals totals;
  // The latest values of the counters that describe a server's load.
  std::map<std::string_view, double> gauges;
};

// The user that a process runs as, if it can be seen.
std::optional<uid_t> user_of(int pid);

}  // namespace aco::engine
