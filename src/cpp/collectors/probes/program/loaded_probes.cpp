#include "collectors/probes/program/loaded_probes.hpp"

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/clock.hpp"
#include "base/null.hpp"
#include "collectors/probes/program/cpu_holder.hpp"
#include "collectors/system/proc_file.hpp"

namespace aco {
namespace {

constexpr int kFirstKey = 0;

bpf::u64 boot_clock_offset_ns() {
  // "boottime <seconds> <nanoseconds>"
  const std::string offsets = read_file("/proc/self/timens_offsets").value_or("");
  const size_t line = offsets.find("boottime");
  if (line == offsets.npos) return 0;
  const std::string_view text = std::string_view(offsets).substr(line);
  return static_cast<bpf::u64>(number_at(text, 1) * kSecond + number_at(text, 2));
}

template <typename Key>
std::vector<Key> keys_of(int map) {
  // A key that is removed meanwhile makes the walk start again, so it is bounded.
  constexpr size_t kMost = 1 << 16;
  std::vector<Key> keys;
  for (Key key; keys.size() < kMost; keys.push_back(key)) {
    const Key* previous = keys.empty() ? nullptr : &keys.back();
    if (call_bpf(kMapNextKey, {word(map), word(previous), word(&key)}) != 0) break;
  }
  return keys;
}

template <typename Record>
const Record& as(std::string_view record) noexcept {
  return *reinterpret_cast<const Record*>(record.data());
}

}  // namespace

LoadedProbes::LoadedProbes(ProbeLevel level)
    : programs_(level),
      ring_(programs_.map("events"), programs_.ring_bytes()),
      adopt_(programs_.link_iterator("aco_adopt")),
      read_(programs_.link_iterator("aco_read")),
      processes_map_(programs_.map("processes")),
      status_map_(programs_.map(".bss")),
      clock_offset_ns_(boot_clock_offset_ns()) {}

void LoadedProbes::follow(int pid) {
  programs_.attach(Probe::Lineage);
  adopt(pid);
}

void LoadedProbes::measure() {
  if (programs_.attached(Probe::Scheduler)) return;
  for (size_t probe = 0; probe < kProbeCount; ++probe) programs_.attach(static_cast<Probe>(probe));
  // What was noted of each thread's state is out of date.
  adopt(0);
}

void LoadedProbes::stop() {
  programs_.detach_all();
  const int threads = programs_.map("threads");
  for (const uint64_t task : keys_of<uint64_t>(threads))
    call_bpf(kMapDelete, {word(threads), word(&task)});
  ring_.consume_until(ring_.peek(ring_.produced(), [](std::string_view) {}));
}

void LoadedProbes::adopt(int pid) {
  if (call_bpf(kMapUpdate, {word(programs_.map("wanted")), word(&kFirstKey), word(&pid)}) != 0) {
    throw_errno("cannot write to", "the probes");
  }
  iterate(adopt_);
}

void LoadedProbes::read_threads() {
  // A walk for each process pays while they are few beside the host's tasks.
  constexpr size_t kMostWalks = 64;
  const std::vector<int> pids = keys_of<int>(processes_map_);
  const auto walk = [&](int pid) {
    Fd& link = read_of_process_[pid];
    if (!link) link = programs_.link_iterator("aco_read", pid);
    if (link) iterate(link);
    return bool(link);
  };
  if (pids.size() > kMostWalks || status().unlisted ||
      !std::all_of(pids.begin(), pids.end(), walk)) {
    readings_.clear();
    iterate(read_);
  }
  std::set<int> ended(pids.begin(), pids.end());
  for (const bpf::reading& reading : readings_) ended.erase(reading.pid);
  for (const int pid : ended) {
    call_bpf(kMapDelete, {word(processes_map_), word(&pid)});
    read_of_process_.erase(pid);
  }
}

// An exit removes its thread from the map. This is for those whose exit the kernel did not report.
void LoadedProbes::read_and_sweep_threads() {
  const int64_t now = boot_ns();
  if (now < sweep_ns_) return read_threads();
  sweep_ns_ = now + kSecond;
  const int threads = programs_.map("threads");
  const std::vector<uint64_t> tasks = keys_of<uint64_t>(threads);
  read_threads();
  std::set<uint64_t> unseen(tasks.begin(), tasks.end());
  for (const bpf::reading& reading : readings_) unseen.erase(reading.task);
  for (const uint64_t task : unseen) {
    bpf::u64 entry[bpf::kMostThreadBytes / 8];
    if (call_bpf(kMapLookup, {word(threads), word(&task), word(entry)}) != 0) continue;
    // A thread that was born meanwhile may have the same address.
    if (static_cast<int64_t>(entry[0] + clock_offset_ns_) >= now) continue;
    if (call_bpf(kMapDelete, {word(threads), word(&task)}) == 0) ++swept_;
  }
}

void LoadedProbes::iterate(const Fd& link) {
  const Fd iterator = Fd::adopt(call_bpf(kCreateIterator, {word(link.get())}));
  if (!iterator) throw_errno("cannot read", "the probes");
  constexpr size_t kAtOnce = 64, kEach = sizeof(bpf::reading);
  const int64_t deadline = boot_ns() + kSecond;
  size_t size = readings_.size() * kEach;
  for (;;) {
    readings_.resize(size / kEach + kAtOnce);
    const ssize_t count = read(iterator.get(), reinterpret_cast<char*>(readings_.data()) + size,
                               readings_.size() * kEach - size);
    if (count == 0) break;
    if (count > 0) {
      size += static_cast<size_t>(count);
    } else if ((errno != EAGAIN && errno != EINTR) || boot_ns() > deadline) {
      throw_errno("cannot read", "the probes");
    }
  }
  readings_.resize(size / kEach);
}

bpf::reading LoadedProbes::on_session_clock(bpf::reading reading) const noexcept {
  for (bpf::u64* time :
       {&reading.known_ns, &reading.now_ns, &reading.since_ns, &reading.woken_ns}) {
    if (*time) *time += clock_offset_ns_;
  }
  return reading;
}

double LoadedProbes::poll(bool with_readings, const Visitor& visitor) {
  readings_.clear();
  if (with_readings) read_and_sweep_threads();
  // One of aco's threads is known by its name, which it gets only after its first events.
  std::vector<int> own;
  const uint64_t end = ring_.peek(ring_.produced(), [&](std::string_view record) {
    if (as<bpf::event>(record).kind == bpf::kOwnThread) own.push_back(as<bpf::event>(record).tid);
  });
  const auto is_own = [&](int tid) { return std::find(own.begin(), own.end(), tid) != own.end(); };

  for (const bpf::reading& reading : readings_) {
    if (!is_own(reading.tid)) visitor.reading(on_session_clock(reading));
  }
  ring_.peek(end, [&](std::string_view record) {
    ProbeEvent event = {as<bpf::event>(record), kNull};
    if (event.kind == bpf::kExit) return visitor.exit(on_session_clock(as<bpf::reading>(record)));
    if (is_own(event.tid)) return;
    if (record.size() == sizeof(bpf::contended_event)) {
      const CpuHolder holder = find_cpu_holder(as<bpf::contended_event>(record));
      event.other = holder.task;
      event.other_ns = holder.held_ns;
    } else if (event.kind <= bpf::kWoken && event.other.pid != bpf::kNobody) {
      event.other_ns = static_cast<int64_t>(event.end_ns - event.start_ns);
    }
    event.start_ns += clock_offset_ns_;
    event.end_ns += clock_offset_ns_;
    visitor.event(event);
  });
  return ring_.consume_until(end);
}

bpf::status LoadedProbes::status() const {
  bpf::status status;
  if (call_bpf(kMapLookup, {word(status_map_), word(&kFirstKey), word(&status)}) != 0) {
    throw_errno("cannot read", "the probes");
  }
  status.exits_lost += swept_;
  return status;
}

}  // namespace aco
