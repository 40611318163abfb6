#include "daemon/engine/registry.hpp"

#include <algorithm>

namespace aco::engine {
namespace {

// Room for names: what a user's processes share, and what each has even when that is used up.
constexpr size_t kUserNameBytes = 32 << 20, kOwnNameBytes = 64 << 10;
// Room for what is known of steps and stacks: of one process, and of all of a user's.
constexpr size_t kMostDetailBytes = 16 << 20, kUserDetailBytes = 64 << 20;
// By then the next batch would have come, had there been any attributes left for it.
constexpr int64_t kLateAttributesNs = 700 * kMillisecond;
// How much credit can be saved up.
constexpr double kCpuSavedNs = kSecond, kSecondsOfBytesSaved = 4;
// These bound what waits for a caller that has stopped asking.
constexpr size_t kMostRollups = 1 << 16, kMostOutliers = 4096;

void add_addresses(Process& process, std::vector<std::string>& addresses) {
  process.for_each_track([&](const Track& track) {
    for (std::string& address : track.pci_addresses()) addresses.push_back(std::move(address));
  });
}

}  // namespace

Registry::Session::Session(const Spool& place, uid_t owner, Track::Accounts accounts)
    : uid(owner), spool(std::make_shared<Spool>(place)), gpus(kNull, accounts) {}

void Registry::configure(const Limits& changed_limits) {
  limits = changed_limits;
  telemetry.keep_for(limits.flight_ns);
}

User& Registry::user(uid_t uid) {
  const auto [place, is_new] = users_.try_emplace(uid);
  if (is_new) {
    place->second.cpu_credit_ns = kCpuSavedNs;
    place->second.byte_credit = kSecondsOfBytesSaved * limits.user_bytes_per_s;
  }
  return place->second;
}

Process& Registry::add(Profile profile, int64_t inner_pid) {
  const uint64_t key = profile.key = ++latest_key_;
  Process& process =
      processes_.try_emplace(key, profile, inner_pid, accounts_of(profile.uid)).first->second;
  // The process that connected may have gone since, and its pid to another user's.
  process.is_sampled = user_of(profile.pid) == profile.uid;
  announce({Event::Kind::Arrived, profile});
  return process;
}

void Registry::end(Process& process) {
  process.judge.settle();
  review_steps(process);
  process.ended_ns = boot_ns();
  process.store_open_steps();
  const auto state = process.died ? ProcessState::Recovered : ProcessState::Finished;
  process.for_each_track([&](Track& track) { track.use_writer(nullptr, state); });
  collect_rollups(process);
  if (!std::exchange(process.spool, nullptr)) return;
  Event event = {process.died ? Event::Kind::Died : Event::Kind::Left, process.profile,
                 process.ended_ns};
  if (!process.died) process.open_steps.clear();
  for (const auto& [id, begun] : process.open_steps.by_id()) {
    // The rest are in the flight recorder.
    if (event.steps.size() == 64) break;
    event.steps.push_back(
        {std::string(process.main.names[begun.record.name]), id, begun.record.start_ns, kNull});
  }
  announce(std::move(event));
}

Process* Registry::find(uint64_t key) noexcept {
  const auto found = processes_.find(key);
  return found == processes_.end() ? nullptr : &found->second;
}

Process* Registry::find_pid(int pid) noexcept {
  Process* found = nullptr;
  for_each_live([&](Process& process) {
    if (process.profile.pid == pid && process.is_sampled) found = &process;
  });
  return found;
}

size_t Registry::name_bytes_left(const Process& asking) const noexcept {
  size_t used = 0;
  for (const auto& [key, process] : processes_) {
    if (process.profile.uid == asking.profile.uid) used += process.name_bytes();
  }
  return std::max(kUserNameBytes - std::min(used, kUserNameBytes),
                  kOwnNameBytes - std::min(asking.name_bytes(), kOwnNameBytes));
}

size_t Registry::flight_bytes() const noexcept {
  size_t total = 0;
  for (const auto& [key, process] : processes_) total += process.flight_bytes();
  return total;
}

void Registry::limit_memory() {
  while (flight_bytes() > limits.memory_bytes) {
    std::map<uid_t, size_t> held;
    for (const auto& [key, process] : processes_)
      held[process.profile.uid] += process.flight_bytes();
    std::pair<size_t, size_t> most = {0, 0};
    Flight* largest = nullptr;
    for (auto& entry : processes_) {
      entry.second.for_each_track([&](Track& track) {
        const std::pair sizes = {held[entry.second.profile.uid], track.flight.size_bytes()};
        if (sizes <= most) return;
        most = sizes;
        largest = &track.flight;
      });
    }
    largest->drop_oldest();
  }
}

void Registry::open_session(const Spool& spool, uid_t uid) {
  Session& session =
      sessions_.try_emplace(spool.folder, spool, uid, accounts_of(uid)).first->second;
  session.next_finding = telemetry.findings.end();
  try {
    session.gpus.use_writer(session.gpus.new_writer(session.spool));
  } catch (...) {
    sessions_.erase(spool.folder);
    throw;
  }
}

void Registry::admit(Process& process, const std::string& spool) {
  const std::shared_ptr<Spool> target = sessions_.at(spool).spool;
  std::vector<std::pair<Track*, std::unique_ptr<RollingWriter>>> writers;
  process.for_each_track(
      [&](Track& track) { writers.emplace_back(&track, track.new_writer(target)); });
  for (auto& [track, writer] : writers) track->use_writer(std::move(writer));
  process.spool = target;
  sessions_.at(spool).had_process = true;
}

void Registry::close_session(const std::string& spool, const std::string& successor) {
  Session& session = sessions_.at(spool);
  std::vector<std::pair<Track*, std::unique_ptr<RollingWriter>>> writers;
  for_each_live([&](Process& process) {
    if (process.spool != session.spool) return;
    process.for_each_track([&](Track& track) {
      writers.emplace_back(&track, track.new_writer(sessions_.at(successor).spool));
    });
  });
  // It takes the findings that it still lacks, and no sample.
  sample_gpus_into(session, INT64_MAX);
  if (!writers.empty()) {
    sessions_.at(successor).next_finding = session.next_finding;
    sessions_.at(successor).had_process = true;
  }
  for (auto& [track, writer] : writers) track->use_writer(std::move(writer));
  for_each_live([&](Process& process) {
    if (process.spool == session.spool) process.spool = sessions_.at(successor).spool;
  });
  session.gpus.use_writer(nullptr);
  sessions_.erase(spool);
}

Registry::SessionSize Registry::size_of(const std::string& spool) {
  const Session& session = sessions_.at(spool);
  SessionSize size = {session.spool->size_bytes, 0};
  for_each_live([&](const Process& process) { size.processes += process.spool == session.spool; });
  return size;
}

std::vector<Frozen> Registry::freeze(const std::vector<uint64_t>& keys) {
  std::vector<Frozen> frozen;
  std::vector<std::string> addresses;
  for (const uint64_t key : keys) {
    Process* process = find(key);
    if (!process) continue;
    const auto state = process->died ? ProcessState::Recovered : ProcessState::Finished;
    RecordBuffer open;
    for (const auto& [id, begun] : process->open_steps.by_id()) open.add(begun.record, begun.tid);
    frozen.push_back(process->main.freeze(std::move(open), state));
    if (process->kernels) frozen.push_back(process->kernels->freeze({}, state));
    add_addresses(*process, addresses);
  }
  Names names;
  RecordBuffer samples;
  telemetry.write_to(samples, names, addresses, 0, false);
  telemetry.findings.write_to(samples, names, addresses, 0);
  frozen.push_back(Flight(names).freeze(samples.batch(~TableSet()), kNull, ProcessState::Finished));
  return frozen;
}

void Registry::collect_rollups(Process& process) {
  for (auto& [name, rollup] : process.rollups.take()) {
    if (process.ended_ns != kNull && rollups_.size() >= kMostRollups) {
      ++counters.dropped["rollups_unread"];
      continue;
    }
    const Names& names = process.main.names;
    NamedRollup& named = rollups_.emplace_back(
        NamedRollup{process.profile, std::string(names[name]), std::move(rollup)});
    for (const auto& [reason, count] : named.rollup.device_untimed) {
      named.device_untimed[std::string(names[reason])] = count;
    }
  }
}

void Registry::add_rollup(NamedRollup rollup) {
  if (rollups_.size() < kMostRollups) return rollups_.push_back(std::move(rollup));
  ++counters.dropped["rollups_unread"];
}

std::vector<NamedRollup> Registry::take_rollups() {
  for_each_live([&](Process& process) { collect_rollups(process); });
  return std::exchange(rollups_, {});
}

void Registry::announce(Event event) {
  if (event.kind == Event::Kind::Outlier && events.size() >= kMostOutliers) return;
  events.push_back(std::move(event));
  changed.notify_all();
}

void Registry::review_steps(Process& process) {
  const std::optional<Outlier> outlier = process.review_steps();
  if (!outlier) return;
  const Event::Step step = {std::string(process.main.names[outlier->name]), outlier->step_id,
                            outlier->start_ns, outlier->end_ns};
  announce({Event::Kind::Outlier,
            process.profile,
            step.end_ns,
            {step},
            outlier->took_ns,
            outlier->median_ns,
            outlier->threshold_ns,
            outlier->by_gpu_time,
            outlier->shape});
}

// A user who is over the limit has it shared evenly among their processes.
void Registry::limit_details() {
  std::map<uid_t, std::pair<size_t, size_t>> held;  // Bytes and processes.
  for (const auto& [key, process] : processes_) {
    held[process.profile.uid].first += process.detail_bytes();
    ++held[process.profile.uid].second;
  }
  for (auto& [key, process] : processes_) {
    const auto [bytes, count] = held[process.profile.uid];
    const size_t share = kUserDetailBytes / (bytes > kUserDetailBytes ? count : 1);
    process.limit_details(std::min(kMostDetailBytes, std::max(share, kOwnNameBytes)));
  }
}

void Registry::sample_gpus_into(Session& session, int64_t since_ns) {
  std::vector<std::string> addresses;
  bool is_in_use = false;
  for_each_live([&](Process& process) {
    if (process.spool != session.spool) return;
    is_in_use = true;
    add_addresses(process, addresses);
  });
  // One that has never had a process is the host's own.
  is_in_use |= session.spool->next_ordinal <= 1;
  // A GPU's error may be why its last process has just ended.
  if (!std::exchange(session.had_process, is_in_use) && !is_in_use) {
    session.next_finding = telemetry.findings.end();
    return;
  }
  Track& track = session.gpus;
  if (is_in_use) telemetry.write_to(track.pending, track.names, addresses, since_ns, true);
  session.next_finding =
      telemetry.findings.write_to(track.pending, track.names, addresses, session.next_finding);
  track.flush();
  track.flight.drop_oldest();
}

void Registry::forget_old(int64_t now_ns) {
  std::map<uid_t, size_t> ended;
  std::set<uid_t> present;
  for (auto entry = processes_.end(); entry != processes_.begin();) {
    Process& process = (--entry)->second;
    if (process.ended_ns == kNull) {
      process.for_each_track([&](Track& track) { track.flight.expire(now_ns - limits.flight_ns); });
    } else if (now_ns - process.ended_ns > std::max(limits.flight_ns, 5 * kSecond) ||
               ++ended[process.profile.uid] > limits.user_connections) {
      entry = processes_.erase(entry);
      continue;
    }
    present.insert(process.profile.uid);
  }
  for (const auto& [spool, session] : sessions_) present.insert(session.uid);
  for (auto entry = users_.begin(); entry != users_.end();) {
    const bool is_gone = !present.count(entry->first) && entry->second.seat.use_count() == 1 &&
                         entry->second.cpu_credit_ns >= kCpuSavedNs;
    entry = is_gone ? users_.erase(entry) : std::next(entry);
  }
}

void Registry::tick(int64_t now_ns) {
  const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(ticked_ns_, now_ns));
  for (auto& [uid, each] : users_) {
    each.cpu_credit_ns = std::min(each.cpu_credit_ns + limits.user_cpu * elapsed_ns, kCpuSavedNs);
    each.byte_credit = std::min(each.byte_credit + limits.user_bytes_per_s * elapsed_ns / kSecond,
                                kSecondsOfBytesSaved * limits.user_bytes_per_s);
  }
  for_each_live([&](Process& process) {
    process.judge.settle(now_ns - kLateAttributesNs);
    review_steps(process);
  });
  if (now_ns - flushed_ns_ < kSecond) return;
  for_each_live(
      [](Process& process) { process.for_each_track([](Track& track) { track.flush(); }); });
  for (auto& [spool, session] : sessions_) sample_gpus_into(session, flushed_ns_);
  flushed_ns_ = now_ns;
  forget_old(now_ns);
  limit_details();
  limit_memory();
}

}  // namespace aco::engine
