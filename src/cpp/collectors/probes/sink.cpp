#include "collectors/probes/sink.hpp"

#include <algorithm>
#include <cstring>

#include "core/recorder/notes.hpp"

namespace aco {
namespace {

constexpr std::pair<const char*, const char*> kKindNames[bpf::kExit] = {
    {},
    {"run_queue", "preempted"},
    {"run_queue", "woken"},
    {"blocked", "sleep"},
    {"blocked", "uninterruptible"},
    {"io_wait", nullptr},
    {"io_wait", "major_fault"},
    {"hard_irq", "timer"},
    {"hard_irq", "cross_cpu_call"},
    {"hard_irq", "device"},
    {"soft_irq", nullptr},
    {"minor_fault", nullptr},
    {"major_fault", nullptr},
    {"migration", nullptr}};
constexpr const char* kSoftIrqNames[] = {"hi",       "timer",   "net_tx", "net_rx",  "block",
                                         "irq_poll", "tasklet", "sched",  "hrtimer", "rcu"};

int64_t as_signed(bpf::u64 value) { return static_cast<int64_t>(value); }

// The wait that is open at a reading: asleep from `since` until `woken`, then runnable until `end`.
struct OpenWait {
  explicit OpenWait(const bpf::reading& reading)
      : since(reading.since_ns),
        end(reading.state == bpf::kRunning ? since
                                           : std::max(since, reading.now_ns - reading.ran_ns)),
        woken(reading.state < bpf::kSleep ? since
              : reading.woken_ns > since  ? std::min(reading.woken_ns, end)
                                          : end),
        is_asleep(reading.state >= bpf::kSleep && reading.woken_ns <= since && !reading.ran_ns) {}

  bpf::u64 since, end, woken;
  bool is_asleep;
};

std::string_view name_of(const bpf::task_name& task) {
  if (task.pid == bpf::kNobody) return {};
  if (task.pid == bpf::kByTimer) return "(timer)";
  if (task.pid == bpf::kByInterrupt) return "(interrupt)";
  if (task.pid == bpf::kIdle) return "(idle)";
  return {task.comm, strnlen(task.comm, sizeof task.comm)};
}

}  // namespace

ProbeSink::ProbeSink(const std::shared_ptr<Arena>& arena, NameTable& names, int64_t open_ns,
                     int64_t period_ns, int root, int left_out)
    : arena_(*arena),
      names_(names),
      rings_(arena),
      period_ns_(period_ns),
      root_(root),
      left_out_(left_out),
      due_ns_(open_ns) {
  for (size_t kind = bpf::kPreempted; kind < bpf::kExit; ++kind) {
    const auto [name, reason] = kKindNames[kind];
    kinds_[kind] = {names.intern_own(name), reason ? names.intern_own(reason) : kNoName};
  }
}

bool ProbeSink::begin_round(Probes& probes, int64_t now, Round round) {
  if (!has_begun()) {
    if (now < due_ns_ || !probes.attached(Probe::Scheduler)) return reads_ = false;
    start_ns_ = due_ns_ = now;
    noted_ = probes.read_status();
    const auto zero_if = [&](Probe probe) { return probes.attached(probe) ? 0 : kNull; };
    measured_.hard_irq_ns = std::max(zero_if(Probe::DeviceIrqs), zero_if(Probe::TimerIrqs));
    measured_.soft_irq_ns = zero_if(Probe::SoftIrqs);
    measured_.fault_ns = zero_if(Probe::FaultTimes);
    measured_.migrations = zero_if(Probe::Migrations);
    const std::string refusals = probes.refusals();
    note_state(names_, rings_, "os", refusals.empty() ? "on" : "degraded",
               refusals.empty() ? "" : "from eBPF, but " + refusals);
  }
  now_ = now;
  round_ = round;
  room_ = 0;
  reads_ = now >= due_ns_ || round != Round::Ordinary;
  if (now >= due_ns_) due_ns_ += ((now - due_ns_) / period_ns_ + 1) * period_ns_;
  return reads_;
}

ThreadHistory& ProbeSink::advance(const bpf::reading& reading, bool has_ended) {
  const bpf::totals& totals = reading.totals;
  const OpenWait wait(reading);
  const bool in_io = reading.state >= bpf::kIoWait;
  const auto if_measured = [](int64_t zero, bpf::u64 total) {
    return zero == kNull ? kNull : as_signed(total);
  };
  ThreadRow row;
  row.end_ns = as_signed(reading.now_ns);
  row.pid = reading.pid;
  row.tid = reading.tid;
  row.last_state = has_ended                      ? ThreadState::Ended
                   : !wait.is_asleep              ? ThreadState::Runnable
                   : reading.state == bpf::kSleep ? ThreadState::Sleep
                                                  : ThreadState::Uninterruptible;
  row.cpu_ns = as_signed(reading.cpu_ns);
  row.system_ns = as_signed(reading.system_ns);
  row.run_queue_ns = as_signed(totals.run_queue_ns + wait.end - wait.woken);
  row.blocked_ns = as_signed(totals.blocked_ns + (in_io ? 0 : wait.woken - wait.since));
  row.io_wait_ns = as_signed(totals.io_wait_ns + (in_io ? wait.woken - wait.since : 0));
  row.hard_irq_ns = if_measured(measured_.hard_irq_ns, totals.hard_irq_ns);
  row.soft_irq_ns = if_measured(measured_.soft_irq_ns, totals.soft_irq_ns);
  row.fault_ns = if_measured(measured_.fault_ns, totals.fault_ns);
  row.migrations = if_measured(measured_.migrations, totals.migrations);
  row.minor_faults = as_signed(reading.minor_faults);
  row.major_faults = as_signed(reading.major_faults);
  row.voluntary_switches = as_signed(reading.voluntary_switches);
  row.involuntary_switches = as_signed(reading.involuntary_switches);

  const int64_t known_ns = as_signed(reading.known_ns);
  const int64_t born_ns = reading.from_birth && known_ns >= start_ns_ ? known_ns : kNull;
  ThreadHistory& history =
      threads_.try_emplace({reading.known_ns, reading.serial}, row, born_ns).first->second;
  history.advance(row, rows_);
  return history;
}

void ProbeSink::take_reading(const bpf::reading& reading) {
  if (!reads_ || reading.pid == left_out_) return;
  advance(reading, false);
  if (round_ != Round::Last) return;

  const OpenWait wait(reading);
  ends_ns_[reading.tid] = reading.state == bpf::kRunning ? reading.now_ns : wait.since;
  const auto write = [&](bpf::u16 kind, bpf::u64 start, bpf::u64 end, bool unfinished) {
    const bpf::task_name other = unfinished ? bpf::task_name{bpf::kNobody, 0, {}} : reading.waker;
    if (end == start) return;
    write_event({{kind, 0, reading.cpu, start, end, reading.pid, reading.tid, other}, kNull},
                unfinished);
  };
  write(reading.state, wait.since, wait.woken, reading.woken_ns <= wait.since);
  write(std::min<bpf::u16>(reading.state, bpf::kWoken), wait.woken, wait.end, true);
}

void ProbeSink::take_exit(const bpf::reading& reading) {
  if (!has_begun() || reading.pid == left_out_) return;
  advance(reading, true).flush(rows_);
  threads_.erase({reading.known_ns, reading.serial});
}

void ProbeSink::take_event(ProbeEvent event) {
  if (!has_begun() || event.pid == left_out_) return;
  if (round_ == Round::Last) {
    const auto end = ends_ns_.find(event.tid);
    if (end != ends_ns_.end() && event.start_ns >= end->second) return;
  }
  write_event(event, false);
}

void ProbeSink::write_event(ProbeEvent event, bool unfinished) {
  const int64_t start_ns = std::max(as_signed(event.start_ns), start_ns_);
  const int64_t end_ns = as_signed(event.end_ns);
  if (end_ns < start_ns) return;
  if (room_ == 0) {
    // Half of the rings are kept for the program's own records.
    if (arena_.claimed_count() >= arena_.page_count() / 2) {
      ++crowded_out_;
      return;
    }
    room_ = kPageBytes / sizeof(OsEventRecord);
  }
  --room_;

  const bool is_task = event.other.pid >= bpf::kIdle;
  const std::string_view other_name = name_of(event.other);
  const bool has_vector = event.kind == bpf::kSoftIrq && event.vector < std::size(kSoftIrqNames);
  rings_.write(OsEventRecord{
      start_ns, end_ns, std::min(event.other_ns, end_ns - start_ns), event.pid, event.tid,
      event.cpu < 0 ? kNull32 : event.cpu, is_task ? event.other.pid : kNull32,
      is_task ? event.other.tid : kNull32, unfinished, kinds_[event.kind].name,
      has_vector ? names_.intern_own(kSoftIrqNames[event.vector]) : kinds_[event.kind].reason,
      other_name.empty() ? kNoName : intern_task_name(other_name)});
}

// The host's tasks take new names without end, and must not use up those of steps and spans.
NameId ProbeSink::intern_task_name(std::string_view name) {
  constexpr size_t kMostTaskNames = kMaxNames / 8;
  if (const auto known = task_names_.find(name); known != task_names_.end()) return known->second;
  if (task_names_.size() == kMostTaskNames) return names_.intern_own("(too many names)");
  return task_names_.emplace(name, names_.intern_own(name)).first->second;
}

void ProbeSink::end_round(const Probes& probes) {
  if (reads_) {
    for (auto entry = threads_.begin(); entry != threads_.end();) {
      // Not at once: a thread leaves the map just before its exit is in the ring.
      const int64_t unseen_ns = now_ - entry->second.latest().end_ns;
      const bool is_gone = unseen_ns > kSecond + 2 * period_ns_;
      if (is_gone || round_ >= Round::Flush) entry->second.flush(rows_);
      entry = is_gone ? threads_.erase(entry) : std::next(entry);
    }
    note_losses(probes.status());
  }
  write_thread_rows(rows_, "bpf", names_, rings_);
}

void ProbeSink::note_losses(const bpf::status& status) {
  const auto note = [&](const char* table, const char* cause, bpf::u64 bpf::status::* counter) {
    const int64_t count = as_signed(status.*counter - noted_.*counter);
    if (count) note_loss(names_, rings_, table, cause, count);
  };
  note("os_events", "probe_ring_full", &bpf::status::events_lost);
  note("os_events", "unpaired", &bpf::status::unpaired);
  note("thread_events", "exit_unseen", &bpf::status::exits_lost);
  note("thread_events", "too_many_threads", &bpf::status::untracked);
  noted_ = status;
  if (crowded_out_) note_loss(names_, rings_, "os_events", "rings_full", crowded_out_);
  crowded_out_ = 0;
}

}  // namespace aco
