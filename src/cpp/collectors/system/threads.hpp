#pragma once

#include <map>
#include <optional>

#include "collectors/system/proc_file.hpp"
#include "collectors/system/thread_history.hpp"
#include "core/ring/records.hpp"

namespace aco {

// Asks a sample for rows of single threads.
struct ThreadRequest {
  ThreadRows* rows = nullptr;  // Null if none are wanted.
  int64_t since_ns = 0;        // A thread born after this is counted from its birth.
  bool is_last = false;        // Every thread is read, and no row is held back.
};

// The fields of a stat file that follow the task's name, which may hold spaces and brackets.
class StatFields {
 public:
  explicit StatFields(std::string_view stat) noexcept;
  explicit operator bool() const noexcept { return rest_.size() > 1; }
  std::string_view name() const noexcept { return name_; }
  char state() const noexcept { return rest_[1]; }
  int64_t operator[](size_t number_in_proc_5) const noexcept {
    return number_at(rest_, number_in_proc_5 - 3);
  }

 private:
  std::string_view name_, rest_;
};

// The id that a thread sees for itself, from its status file.
int64_t innermost_id(std::string_view status);

// Reads the counters that the kernel keeps only for each thread. A thread that has ended stays in
// the process's sums with its last reading.
class ThreadTotals {
 public:
  ThreadTotals(const std::string& proc, const std::string& process_folder, bool is_self);

  // Sets run_queue_ns, and another process's switches, given the pid and thread count in `totals`.
  void read(SystemRecord& totals, std::string_view process_name, const ThreadRequest& request);
  void flush(ThreadRows& rows);

 private:
  // These bound the host's descriptors that are taken and the cost of a sample. With more threads
  // each is read in turn, so the sums lag but stay right. Busy ones do not wait for their turn.
  static constexpr size_t kMostKeptOpen = 16, kMostDetailsKeptOpen = 8;
  static constexpr size_t kMostReadInTurn = 64;
  static constexpr size_t kMostReadOutOfTurn = 32;

  struct Counters {
    int64_t run_queue_ns = 0, voluntary = 0, involuntary = 0;
  };
  struct Details {
    ProcFile stat, sched;
  };
  struct Thread {
    bool kept_open = false, is_busy = false, is_own = false, has_just_run = false;
    ProcFile schedstat, status;
    // Kept open, for a few threads, for as long as they run in every sample.
    std::optional<Details> details;
    Counters seen;
    int64_t born_ns = kNull, seen_cpu_ns = kNull;
    std::optional<ThreadHistory> history;
  };
  struct Pass {
    int pid;
    std::string_view process_name;
    ThreadRequest request;
  };

  void find_threads(const ThreadRequest& request);
  void update(const std::string& tid, Thread& thread, const Pass& pass);
  void add_rows(const std::string& tid, Thread& thread, ThreadRow reading, const Pass& pass);
  bool read_details(const std::string& tid, Thread& thread, ThreadRow& reading, const Pass& pass);
  void close_details(Thread& thread);
  ProcFile open(const std::string& tid, const char* name) const;

  std::string task_folder_;
  bool is_self_, counts_io_delay_, in_other_namespace_;
  bool stale_ = true;
  bool has_schedstat_ = false, has_switches_ = false;
  std::map<std::string, Thread> threads_;
  std::string last_read_;
  size_t details_kept_ = 0;
  Counters sums_;
};

}  // namespace aco
