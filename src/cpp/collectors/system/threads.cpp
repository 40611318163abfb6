#include "collectors/system/threads.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "collectors/system/host.hpp"

namespace aco {
namespace {

// Adds what is new in `reading` to `sum`. False when there is no reading.
bool accumulate(int64_t reading, int64_t& seen, int64_t& sum) {
  if (reading == kNull) return false;
  // A smaller reading means that a new thread has the same id.
  sum += reading >= seen ? reading - seen : reading;
  seen = reading;
  return true;
}

// A program that is itself called aco-something passes that name on to its threads.
bool is_own_thread(std::string_view name, std::string_view process_name) {
  return starts_with(name, "aco-") && name != process_name;
}

ThreadState state_of(char letter) {
  if (letter == 'Z' || letter == 'X') return ThreadState::Ended;
  if (letter == 'D') return ThreadState::Uninterruptible;
  return letter == 'R' ? ThreadState::Runnable : ThreadState::Sleep;
}

// Lines of a sched file are "<key>   :   <number>".
int64_t scheduler_count(std::string_view sched, std::string_view key) {
  const size_t line = sched.find(key);
  return line == sched.npos ? kNull : number_after(sched.substr(line), ":");
}

}  // namespace

int64_t innermost_id(std::string_view status) {
  const size_t line = status.find("\nNSpid:");
  if (line == status.npos) return kNull;
  status = status.substr(0, status.find('\n', line + 1));
  return number_at(status.substr(status.rfind('\t') + 1), 0);
}

StatFields::StatFields(std::string_view stat) noexcept {
  const size_t open = stat.find('('), close = stat.rfind(')');
  if (close == stat.npos || open > close) return;
  name_ = stat.substr(open + 1, close - open - 1);
  rest_ = stat.substr(close + 1);
}

ThreadTotals::ThreadTotals(const std::string& proc, const std::string& process_folder, bool is_self)
    : task_folder_(process_folder + "/task"),
      is_self_(is_self),
      counts_io_delay_(number_at(ProcFile(proc + "/sys/kernel/task_delayacct").read(), 0) == 1),
      in_other_namespace_(is_self &&
                          number_at(ProcFile(process_folder + "/stat").read(), 0) != getpid()) {}

void ThreadTotals::read(SystemRecord& totals, std::string_view process_name,
                        const ThreadRequest& request) {
  // A thread's first reading holds its whole past, so all are read before any difference is taken.
  const bool all = threads_.empty() || request.is_last;
  if (stale_ || all || static_cast<int64_t>(threads_.size()) != totals.threads) {
    find_threads(request);
  }
  Pass pass = {static_cast<int>(totals.pid), process_name, request};
  size_t out_of_turn = 0;
  auto next = threads_.upper_bound(last_read_);
  for (size_t count = 0; count < threads_.size(); ++count, ++next) {
    if (next == threads_.end()) next = threads_.begin();
    auto& [tid, thread] = *next;
    if (!request.rows) thread.history.reset();
    if (is_self_ && thread.is_own) continue;
    if (count < kMostReadInTurn) {
      last_read_ = tid;
    } else if (all) {
      // The first pass holds up the host, so the others' rows begin with their turn.
      if (!request.is_last) pass.request.rows = nullptr;
    } else if (!thread.is_busy || ++out_of_turn > kMostReadOutOfTurn) {
      continue;
    }
    update(tid, thread, pass);
  }
  if (request.rows && request.is_last) flush(*request.rows);
  if (has_schedstat_) totals.run_queue_ns = sums_.run_queue_ns;
  if (has_switches_) {
    totals.voluntary_switches = sums_.voluntary;
    totals.involuntary_switches = sums_.involuntary;
  }
}

void ThreadTotals::flush(ThreadRows& rows) {
  for (auto& [tid, thread] : threads_) {
    if (thread.history) thread.history->flush(rows);
  }
}

ProcFile ThreadTotals::open(const std::string& tid, const char* name) const {
  return ProcFile(task_folder_ + "/" + tid + "/" + name);
}

void ThreadTotals::close_details(Thread& thread) {
  details_kept_ -= thread.details.has_value();
  thread.details.reset();
  thread.has_just_run = false;
}

void ThreadTotals::find_threads(const ThreadRequest& request) {
  std::map<std::string, Thread> alive;
  for (const std::string& tid : list_folder(task_folder_)) {
    auto known = threads_.extract(tid);
    if (known) {
      alive.insert(std::move(known));
    } else {
      // Only this process's first threads are sure to be older than the session.
      alive[tid].born_ns = is_self_ && last_read_.empty() ? 0 : kNull;
    }
  }
  if (request.rows) flush(*request.rows);
  threads_ = std::move(alive);
  stale_ = false;

  auto kept_open = static_cast<size_t>(std::count_if(
      threads_.begin(), threads_.end(), [](auto& entry) { return entry.second.kept_open; }));
  details_kept_ = 0;
  for (auto& [tid, thread] : threads_) {
    details_kept_ += thread.details.has_value();
    if (thread.kept_open || kept_open == kMostKeptOpen) continue;
    thread.kept_open = true;
    ++kept_open;
    thread.schedstat = open(tid, "schedstat");
    if (!is_self_) thread.status = open(tid, "status");
  }
}

void ThreadTotals::update(const std::string& tid, Thread& thread, const Pass& pass) {
  const auto content = [&](const ProcFile& kept, const char* name) {
    return thread.kept_open ? kept.read() : open(tid, name).read();
  };
  const std::string_view schedstat = content(thread.schedstat, "schedstat");
  ThreadRow reading;
  reading.cpu_ns = number_at(schedstat, 0);
  reading.run_queue_ns = number_at(schedstat, 1);
  // A thread that has not run has not switched, and its status is the dearest file of a sample.
  const bool has_run =
      std::exchange(thread.seen_cpu_ns, reading.cpu_ns) != reading.cpu_ns || reading.cpu_ns <= 0;
  if (!is_self_ && has_run) {
    const std::string_view status = content(thread.status, "status");
    has_switches_ |= accumulate(number_after(status, "\nvoluntary_ctxt_switches:"),
                                thread.seen.voluntary, sums_.voluntary);
    accumulate(number_after(status, "\nnonvoluntary_ctxt_switches:"), thread.seen.involuntary,
               sums_.involuntary);
  }
  const bool found = accumulate(reading.run_queue_ns, thread.seen.run_queue_ns, sums_.run_queue_ns);
  has_schedstat_ |= found;
  thread.is_busy = false;
  if (!found && has_schedstat_) {
    stale_ = true;
    // Its id may be another thread's by the next listing.
    thread.kept_open = false;
    thread.schedstat = ProcFile();
    thread.status = ProcFile();
    close_details(thread);
  } else if (pass.request.rows && !thread.is_own) {
    add_rows(tid, thread, reading, pass);
  }
}

void ThreadTotals::add_rows(const std::string& tid, Thread& thread, ThreadRow reading,
                            const Pass& pass) {
  ThreadRows& rows = *pass.request.rows;
  const int64_t now = boot_ns(), born_before = thread.born_ns;
  // A thread that has not run has changed nothing, so its other files are left unread.
  if (thread.history && reading.cpu_ns != kNull &&
      reading.cpu_ns == thread.history->latest().cpu_ns) {
    reading = thread.history->latest();
    close_details(thread);
  } else if (!read_details(tid, thread, reading, pass)) {
    return close_details(thread);
  }
  thread.is_busy |= reading.last_state != ThreadState::Sleep;
  reading.end_ns = now;
  if (thread.history && thread.born_ns != born_before) {
    thread.history->flush(rows);
    thread.history.reset();
  }
  if (!thread.history) {
    // Births are known to a clock tick.
    const bool is_new = born_before != 0 && thread.born_ns + tick_ns() > pass.request.since_ns;
    thread.history.emplace(reading,
                           is_new ? std::max(thread.born_ns, pass.request.since_ns) : kNull);
  }
  thread.history->advance(reading, rows);
}

bool ThreadTotals::read_details(const std::string& tid, Thread& thread, ThreadRow& reading,
                                const Pass& pass) {
  if (std::exchange(thread.has_just_run, true) && is_self_ && thread.kept_open && !thread.details &&
      details_kept_ < kMostDetailsKeptOpen) {
    thread.details = {open(tid, "stat"), open(tid, "sched")};
    ++details_kept_;
  }
  const StatFields stat(thread.details ? thread.details->stat.read() : open(tid, "stat").read());
  if (!stat) return false;
  thread.is_own = is_own_thread(stat.name(), pass.process_name);
  if (thread.is_own) return false;
  thread.is_busy = true;
  thread.born_ns = scaled(stat[22], tick_ns());
  reading.pid = pass.pid;
  reading.tid = narrowed(number_at(tid, 0));
  reading.last_state = state_of(stat.state());
  reading.minor_faults = stat[10];
  reading.major_faults = stat[12];
  reading.system_ns = scaled(stat[15], tick_ns());
  if (counts_io_delay_) reading.io_wait_ns = scaled(stat[42], tick_ns());

  const std::string_view sched =
      thread.details ? thread.details->sched.read() : open(tid, "sched").read();
  reading.migrations = scheduler_count(sched, "\nse.nr_migrations");
  reading.voluntary_switches = scheduler_count(sched, "\nnr_voluntary_switches");
  reading.involuntary_switches = scheduler_count(sched, "\nnr_involuntary_switches");
  // Some kernels are built without that file.
  if (reading.voluntary_switches == kNull || in_other_namespace_) {
    const std::string_view status = open(tid, "status").read();
    reading.voluntary_switches = number_after(status, "\nvoluntary_ctxt_switches:");
    reading.involuntary_switches = number_after(status, "\nnonvoluntary_ctxt_switches:");
    if (in_other_namespace_) reading.tid = narrowed(innermost_id(status));
  }
  return true;
}

}  // namespace aco
