#include "daemon/engine/process.hpp"

#include "collectors/system/proc_file.hpp"

namespace aco::engine {
namespace {

constexpr int64_t kOutlierEvery = 450 * kMillisecond;
constexpr std::string_view kGauges[] = {"vllm.running", "vllm.waiting", "vllm.kv_cache_usage",
                                        "vllm.prefix_hit_ratio"};

}  // namespace

Process::Process(Profile who, int64_t own_pid, Track::Accounts to)
    : profile(std::move(who)),
      inner_pid(own_pid),
      accounts(to),
      main(profile.pid ? profile.pid : inner_pid, accounts) {
  main.add_open_attributes = [this](RecordBuffer& rows, int64_t before_ns) {
    judge.facts().write_attributes(rows, open_steps, before_ns);
  };
}

Track& Process::track_of(wire::Role role) {
  if (role == wire::Role::Steps) return main;
  return kernels ? *kernels : kernels.emplace(profile.pid ? profile.pid : inner_pid, accounts);
}

Identity Process::identity() const noexcept {
  // One bit is the hub's, and the sign stays clear.
  constexpr int kShift = kIdCountBits + 1;
  const auto base = static_cast<int64_t>(profile.key % (uint64_t{1} << (63 - kShift)) << kShift);
  return {base, profile.pid != inner_pid ? profile.pid : 0};
}

void Process::observe(wire::Role role, const RecordBuffer& rows, const wire::Omissions& omissions) {
  const size_t count = rows_in(rows.batch(~TableSet()));
  records += count;
  accounts.counters.records += count;
  spans_skipped += omissions.spans_skipped;
  for (const uint64_t overflowed : omissions.overflowed) {
    dropped += overflowed;
    if (overflowed) accounts.counters.dropped["rings_full"] += overflowed;
  }
  if (omissions.invalid) accounts.counters.dropped["invalid"] += omissions.invalid;
  rows.for_each<SystemRecord>([&](const SystemRecord& row, int64_t) { add_to_totals(row); });
  rows.for_each<ThreadRecord>([&](const ThreadRecord& row, int64_t) { add_to_totals(row); });
  rows.for_each<CgroupMemoryRecord>([&](const auto& row, int64_t) { add_to_totals(row); });
  rows.for_each<GcPauseRecord>(
      [&](const GcPauseRecord& row, int64_t) { add_to_total("gc_ns", row.end_ns - row.start_ns); });
  rows.for_each<KernelWindowRecord>(
      [&](const KernelWindowRecord& row, int64_t) { add_to_total("kernel_cost_ns", row.cost_ns); });
  // Names are a track's own, and a process that uses aco has its steps in the first.
  if (role != wire::Role::Steps) return;
  steps += rows.count<StepRecord>();
  rollups.add(rows, main.names, accounts.limits);
  if (const uint64_t lost = omissions.overflowed[index_of(Table::Steps)]) {
    add_to_total("lost_steps", static_cast<int64_t>(lost));
    open_steps.forget_until(boot_ns());
  }
  open_steps.add(rows.batch(set_of({Table::Steps, Table::StepBegins})));
  judge.add(rows);
  rows.for_each<CounterRecord>([&](const CounterRecord& counter, int64_t) {
    for (const std::string_view name : kGauges) {
      if (main.names[counter.name] == name && std::isfinite(counter.value)) {
        gauges[name] = counter.value;
      }
    }
  });
}

std::optional<Outlier> Process::review_steps() {
  main.detail.keep_samples_of(judge.take_slow_steps());
  const std::optional<Outlier> outlier = judge.take_outlier();
  if (!outlier) return std::nullopt;
  // A blip must not hide the stall that follows it.
  const int64_t excess_ns = outlier->took_ns - outlier->median_ns;
  if (boot_ns() < next_outlier_ns && excess_ns / 4 <= last_excess_ns) return std::nullopt;
  last_excess_ns = excess_ns;
  next_outlier_ns = boot_ns() + kOutlierEvery;
  return outlier;
}

void Process::store_open_steps() {
  OpenSteps::ById unusual;
  if (died) unusual = open_steps.by_id();
  open_steps.for_each_long([&](const OpenSteps::Begun& step, int64_t age_ns) {
    if (judge.is_overdue(step.record, age_ns) || main.holds_open(step.record.step_id)) {
      unusual.emplace(step.record.step_id, step);
    }
  });
  main.store_open_steps(std::move(unusual));
}

void Process::add_outside_sample(StackSampleRecord sample, std::string_view state,
                                 const std::vector<Frame>& frames) {
  sample.stack_id = main.detail.stacks().add(frames);
  if (sample.stack_id == kNull) {
    ++accounts.counters.dropped["too_many_stacks"];
    return;
  }
  sample.pid = profile.pid;
  sample.state = main.names.intern(state);
  sample.role = main.names.intern("other");
  main.pending.add(sample);
}

void Process::add_to_total(std::string_view name, int64_t value) {
  if (value < 0) return;
  int64_t& total = totals[name];
  total = saturating_sum(total, value);
}

void Process::add_to_totals(const SystemRecord& row) {
  add_to_total("cpu_ns", row.cpu_user_ns);
  add_to_total("cpu_ns", row.cpu_system_ns);
  add_to_total("run_queue_ns", row.run_queue_ns);
  add_to_total("throttled_ns", row.throttled_ns);
  add_to_total("major_faults", row.major_faults);
  if (row.rss_bytes >= 0) totals["rss_bytes"] = row.rss_bytes;
}

void Process::add_to_totals(const ThreadRecord& row) {
  add_to_total("io_wait_ns", row.io_wait_ns);
  add_to_total("blocked_ns", row.blocked_ns);
  add_to_total("irq_ns", row.hard_irq_ns);
  add_to_total("irq_ns", row.soft_irq_ns);
  add_to_total("fault_ns", row.fault_ns);
}

void Process::add_to_totals(const CgroupMemoryRecord& row) {
  if (row.used_bytes < 0 || row.limit_bytes <= 0) return;
  totals["cgroup_used_bytes"] = row.used_bytes;
  totals["cgroup_limit_bytes"] = row.limit_bytes;
}

void Process::limit_details(size_t most_bytes) {
  judge.tidy(most_bytes / 2);
  main.flight.early_rows.most_bytes = most_bytes / 8;
  for_each_track([&](Track& track) { track.detail.limit_to(most_bytes / 8 * 3); });
}

size_t Process::detail_bytes() const noexcept {
  return judge.size_bytes() + main.detail.size_bytes() + main.flight.early_rows.size_bytes() +
         (kernels ? kernels->detail.size_bytes() : 0);
}

size_t Process::flight_bytes() const noexcept {
  return main.flight.size_bytes() + (kernels ? kernels->flight.size_bytes() : 0);
}

size_t Process::name_bytes() const noexcept {
  return main.names.size_bytes() + (kernels ? kernels->names.size_bytes() : 0);
}

std::optional<uid_t> user_of(int pid) {
  if (pid <= 0) return std::nullopt;
  // Not the folder's owner, which is root for a process that has changed its user.
  const std::string status = read_file("/proc/" + std::to_string(pid) + "/status").value_or("");
  const size_t line = status.find("\nUid:");
  const int64_t effective = line == status.npos ? kNull : number_at(&status[line + 5], 1);
  return effective < 0 ? std::nullopt : std::optional(static_cast<uid_t>(effective));
}

}  // namespace aco::engine
