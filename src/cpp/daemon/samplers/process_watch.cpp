#include "daemon/samplers/process_watch.hpp"

#include <algorithm>

#include "base/thread.hpp"

namespace aco::engine {
namespace {

using std::chrono::nanoseconds;

constexpr size_t kRingBytes = 2 << 20;
constexpr size_t kMostNameBytes = 48 << 10;
// With many processes or threads, samples are taken less often than asked, to stay within this.
constexpr int64_t kMostPercentOfCore = 5;
constexpr int64_t kIdlePause = 60 * kSecond;
// The probes' ring is emptied at least this often, and faster while it fills.
constexpr int64_t kCalmPoll = 250 * kMillisecond, kBusyPoll = 10 * kMillisecond;
constexpr size_t kMostExitStatuses = 1024;
constexpr double kBusyShare = 1.0 / 16;

}  // namespace

ProcessWatch::Output::Output(Registry& registry)
    : arena(Arena::create_private(kRingBytes, {})),
      names(*arena),
      rings(arena),
      drain(*Drain::try_take(arena)),
      routing(registry, *arena) {}

ProcessWatch::ProcessWatch(Registry& registry)
    : registry_(registry), thread_(make_thread("aco-sampler", [this] { run(); })) {}

ProcessWatch::~ProcessWatch() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
  }
  thread_.join();
}

void ProcessWatch::configure(int64_t period_ns, bool wants_probes) {
  std::unique_lock lock(mutex_);
  period_ns_ = period_ns;
  wants_probes_ = wants_probes && period_ns > 0;
  reconfigured_ = true;
  const uint64_t round = ++rounds_asked_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return rounds_done_ >= round; });
}

void ProcessWatch::catch_up(int64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  flush_ = true;
  const uint64_t round = ++rounds_asked_;
  changed_.notify_all();
  changed_.wait_for(lock, nanoseconds(timeout_ns), [&] { return rounds_done_ >= round; });
}

void ProcessWatch::wake() {
  const std::lock_guard lock(mutex_);
  ++rounds_asked_;
  changed_.notify_all();
}

ProcessWatch::Status ProcessWatch::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::optional<int> ProcessWatch::exit_status_of(uint64_t key) {
  const std::lock_guard lock(mutex_);
  const auto found = exit_statuses_.find(key);
  return found == exit_statuses_.end() ? std::nullopt : std::optional(found->second);
}

void ProcessWatch::note_exit(const bpf::reading& reading) {
  const auto watched = watched_.find(reading.pid);
  if (reading.tid != reading.pid || watched == watched_.end()) return;
  const std::lock_guard lock(mutex_);
  exit_statuses_[watched->second] = static_cast<int>(reading.exit_status);
  if (exit_statuses_.size() > kMostExitStatuses) exit_statuses_.erase(exit_statuses_.begin());
}

void ProcessWatch::run() noexcept {
  std::unique_lock lock(mutex_);
  for (int64_t next = 0;;) {
    changed_.wait_for(lock, nanoseconds(next - boot_ns()),
                      [&] { return stopping_ || rounds_asked_ > rounds_done_; });
    if (stopping_) return;
    const uint64_t round = rounds_asked_;
    const int64_t period_ns = period_ns_;
    const bool flush = std::exchange(flush_, false), wants_probes = wants_probes_;
    const bool reconfigured = std::exchange(reconfigured_, false);
    Status status = status_;
    lock.unlock();
    try {
      if (reconfigured) status = load_probes(wants_probes);
      next = run_round(period_ns, flush);
    } catch (const std::exception& error) {
      load_probes(false);
      status = {false, error.what()};
      next = boot_ns() + kCalmPoll;
    }
    lock.lock();
    status_ = std::move(status);
    if (std::exchange(rounds_done_, round) != round) changed_.notify_all();
  }
}

ProcessWatch::Status ProcessWatch::load_probes(bool wanted) {
  sample_at_ns_ = 0;
  if (wanted != probes_.has_value()) {
    output_.reset();
    sampler_.reset();
    watched_.clear();
    probes_.reset();
  }
  if (!wanted) return {false, "the probes setting is off"};
  if (!probes_) {
    if (std::string obstacle = probes_obstacle(); !obstacle.empty()) return {false, obstacle};
    probes_.emplace(ProbeLevel::Totals);
    // To learn what the kernel refuses. They stay detached while there is nobody to watch.
    probes_->measure();
    probes_->stop();
  }
  return {true, probes_->refusals()};
}

void ProcessWatch::follow_registry() {
  std::map<int, uint64_t> wanted;
  std::map<int, uid_t> users;
  {
    const std::lock_guard lock(registry_.mutex);
    registry_.for_each_live([&](const Process& process) {
      if (!process.is_sampled) return;
      wanted[process.profile.pid] = process.profile.key;
      users[process.profile.pid] = process.profile.uid;
    });
  }
  if (wanted == watched_) return;
  // For the exits of those that are about to be forgotten.
  if (probes_ && output_) poll_probes(boot_ns(), false, false);
  if (!sampler_) sampler_.emplace().describe_threads(!probes_);
  for (const auto& [pid, key] : watched_) {
    if (!wanted.count(pid) || wanted[pid] != key) sampler_->forget(pid);
  }
  for (const auto& [pid, key] : wanted) {
    if (const auto known = watched_.find(pid); known != watched_.end() && known->second == key) {
      continue;
    }
    sampler_->watch(pid);
    // Its files are open now, and stay this process's whoever gets the pid next.
    if (user_of(pid) != users[pid]) sampler_->forget(pid);
    if (probes_) probes_->follow(pid);
  }
  watched_ = std::move(wanted);
  if (probes_) watched_.empty() ? probes_->stop() : probes_->measure();
}

void ProcessWatch::note_ended(const std::vector<SystemRecord>& sampled) {
  std::map<int, uint64_t> ended = watched_;
  for (const SystemRecord& record : sampled) {
    // One that has exited has no memory, though it may wait long to be reaped.
    if (record.rss_bytes != kNull || record.threads > 1) ended.erase(static_cast<int>(record.pid));
  }
  if (ended.empty()) return;
  const std::lock_guard lock(registry_.mutex);
  for (const auto& [pid, key] : ended) {
    Process* process = registry_.find(key);
    if (!process || process->ended_ns != kNull) continue;
    process->is_sampled = false;
    if (!process->profile.instrumented) registry_.end(*process);
  }
}

double ProcessWatch::poll_probes(int64_t now_ns, bool reads, bool flush) {
  if (!output_->sink) output_->sink.emplace(output_->arena, output_->names, now_ns, kSecond, 0, 0);
  ProbeSink& sink = *output_->sink;
  using Round = ProbeSink::Round;
  const bool wants_readings = sink.begin_round(*probes_, now_ns,
                                               flush   ? Round::Flush
                                               : reads ? Round::Reading
                                                       : Round::Ordinary);
  const double share =
      probes_->poll(wants_readings, {[&](const auto& reading) { sink.take_reading(reading); },
                                     [&](const auto& event) { sink.take_event(event); },
                                     [&](const auto& reading) {
                                       note_exit(reading);
                                       sink.take_exit(reading);
                                     }});
  sink.end_round(*probes_);
  return share;
}

int64_t ProcessWatch::run_round(int64_t period_ns, bool flush) {
  if (period_ns == 0) return boot_ns() + kIdlePause;
  follow_registry();
  if (output_ && (watched_.empty() || output_->arena->header().name_bytes > kMostNameBytes)) {
    output_.reset();
  }
  if (watched_.empty()) return boot_ns() + kIdlePause;
  if (!output_) output_.emplace(registry_);

  const int64_t now = boot_ns(), began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  const int64_t probes_began_ns = probes_ ? probes_->program_cpu_ns() : 0;
  const bool samples = flush || now >= sample_at_ns_;
  const double share = probes_ ? poll_probes(now, samples, flush) : 0;
  const std::vector<SystemRecord>* sampled = samples ? &sampler_->sample(flush) : nullptr;
  if (sampled) {
    for (const SystemRecord& record : *sampled) output_->rings.write(record);
    for (const CgroupMemoryRecord& record : sampler_->memory_rows()) output_->rings.write(record);
    write_thread_rows(sampler_->thread_rows(), "proc", output_->names, output_->rings);
  }
  output_->drain.run(output_->routing);
  if (sampled) {
    note_ended(*sampled);
    const int64_t probes_ns = probes_ ? probes_->program_cpu_ns() : 0;
    const int64_t spent_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns +
                             std::max<int64_t>(probes_ns - probes_began_ns, 0);
    cost_ns_ = (3 * cost_ns_ + spent_ns) / 4;
    sample_at_ns_ = now + std::max(period_ns, cost_ns_ * 100 / kMostPercentOfCore);
  }
  if (!probes_) return sample_at_ns_;
  return std::min(sample_at_ns_, now + (share > kBusyShare ? kBusyPoll : kCalmPoll));
}

}  // namespace aco::engine
