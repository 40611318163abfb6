#include "daemon/engine/remote_arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/clock.hpp"
#include "collectors/system/threads.hpp"
#include "core/drain/drain.hpp"
#include "core/link/offer.hpp"
#include "core/ring/names.hpp"

namespace aco::engine {
namespace {

// The daemon's sampler leaves room in a dictionary for this many of a client's.
constexpr size_t kMostClientNames = kMaxNames + kMaxNames / 4;
constexpr double kLargestReading = 1e13;
constexpr int64_t kListThreadsEvery = 100 * kMillisecond;

// Where a table's records have fields that must be checked or translated.
struct Checks {
  std::vector<size_t> times, names, scope_ids, pids, tids;
  std::vector<size_t> needed_names, readings;
};

std::array<Checks, kTableCount> find_checks() {
  std::array<Checks, kTableCount> all;
  for (size_t table = 0; table < kTableCount; ++table) {
    Checks& checks = all[table];
    for (const auto& [name, type, offset, text_bytes] : layout_of(table).fields) {
      if (type == FieldType::Name) checks.names.push_back(offset);
      if (name == "start_ns" || name == "end_ns") checks.times.push_back(offset);
      if (type == FieldType::Real && has_trait(table, kSensorReadings)) {
        checks.readings.push_back(offset);
      }
      if (name == "tid") checks.tids.push_back(offset);
      if (name == "pid") checks.pids.push_back(offset);
      if (name == "step_id" || name == "span_id" || name == "parent_id") {
        checks.scope_ids.push_back(offset);
      }
      if (name == "subject" || name == "kind" ||
          (name == "name" && table != index_of(Table::Devices))) {
        checks.needed_names.push_back(offset);
      }
    }
  }
  return all;
}

template <typename Value>
Value& field(std::byte* record, size_t offset) noexcept {
  return *reinterpret_cast<Value*>(record + offset);
}

}  // namespace

RemoteArena::RemoteArena(Fd& file, uid_t uid, wire::Role role) : role_(role) {
  // First, since it asks no file system, and only shared memory has seals. A read of any other
  // file could wait for ever.
  if (!file || fcntl(file.get(), F_GET_SEALS) < 0) {
    throw std::runtime_error("its rings are not on a tmpfs (see ACO_RING_DIR)");
  }
  struct stat status;
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != uid ||
      (fcntl(file.get(), F_GETFL) & (O_ACCMODE | O_APPEND)) != O_RDWR) {
    throw std::runtime_error("its rings are not a file of its own user's");
  }
  uint64_t start[2];
  if (!file.read_at(start, sizeof start, 0) || !is_arena_magic(start[0]) || start[1] % 64 ||
      start[1] > kMaxPages || !ArenaOffsets(start[1]).fit(static_cast<size_t>(status.st_size)) ||
      !file.read_at(&ordinal_, sizeof ordinal_, offsetof(ArenaHeader, origin.ordinal))) {
    throw std::runtime_error("its rings are damaged, or of another version of aco");
  }
  has_lease_ = file.try_lock(kDaemonLease);
  page_count_ = start[1];
  // A file of huge pages can be unmapped only in whole ones.
  header_mapping_bytes_ = std::max(sizeof(ArenaHeader), static_cast<size_t>(status.st_blksize));
  file_ = std::move(file);
}

// Only the kernel looks at the mapping, so a file that has shrunk raises no SIGBUS.
void RemoteArena::wake_drain() const noexcept {
  void* const header =
      mmap(nullptr, header_mapping_bytes_, PROT_READ, MAP_SHARED | MAP_NORESERVE, file_.get(), 0);
  if (header == MAP_FAILED) return;
  Bell::wake_sleeper_at(static_cast<char*>(header) + offsetof(ArenaHeader, bell));
  munmap(header, header_mapping_bytes_);
}

uint64_t RemoteArena::served_by() const noexcept {
  return read_header<uint64_t>(offsetof(ArenaHeader, served_by));
}

uint64_t RemoteArena::offered_as() const noexcept {
  return read_header<uint64_t>(offsetof(ArenaHeader, offered_as));
}

bool RemoteArena::is_forked() const noexcept {
  return read_header<uint32_t>(offsetof(ArenaHeader, forked));
}

bool RemoteArena::link_ended() const noexcept {
  return read_header<uint32_t>(offsetof(ArenaHeader, link_ended));
}

void RemoteArena::give_up_lease() noexcept {
  if (std::exchange(has_lease_, false)) file_.unlock(kDaemonLease);
}

std::optional<uint64_t> RemoteArena::progress_at_rest() const noexcept {
  if (file_.is_locked(kDrainerLease)) return std::nullopt;
  return read_header<uint64_t>(offsetof(ArenaHeader, progress));
}

std::pair<MissedTally, std::vector<MissedBucket>> RemoteArena::missed_steps() const {
  const auto copy = read_header<uint32_t>(offsetof(ArenaHeader, missed_copy));
  if (copy < 1 || copy > 2) return {};
  const size_t offset = ArenaOffsets(page_count_).end + (copy - 1) * kMissedCopyBytes;
  MissedTally tally;
  if (!file_.read_at(&tally, sizeof tally, offset)) return {};
  std::vector<MissedBucket> buckets(
      std::min<size_t>(tally.bucket_count, MissedTally::kMostBuckets));
  const size_t size_bytes = buckets.size() * sizeof(MissedBucket);
  if (!file_.read_at(buckets.data(), size_bytes, offset + sizeof tally)) return {};
  return {tally, std::move(buckets)};
}

// Only ids that a walk from the start arrives at are names, so no byte is in two of them.
void RemoteArena::read_new_names(Reading& reading) {
  uint32_t used;
  if (!file_.read_at(&used, sizeof used, offsetof(ArenaHeader, name_bytes))) return;
  const size_t first = name_bytes_read_, end = std::min<size_t>(used, kNameAreaBytes);
  if (end <= first) return;
  std::string bytes(end - first, '\0');
  if (!file_.read_at(bytes.data(), bytes.size(), ArenaOffsets(page_count_).names + first)) return;
  name_bytes_read_ = end;
  for (size_t at = 0; at + 4 <= bytes.size() && names_.size() < kMostClientNames;) {
    uint32_t length;
    std::memcpy(&length, bytes.data() + at, sizeof length);
    at += 4;
    if (length > kMaxNameBytes || length > bytes.size() - at) break;
    const size_t before = reading.names.size_bytes();
    const NameId ours = length <= reading.name_bytes_left
                            ? reading.names.intern({bytes.data() + at, length})
                            : Names::kTooMany;
    reading.name_bytes_left -=
        std::min(reading.names.size_bytes() - before, reading.name_bytes_left);
    names_.emplace_back(static_cast<NameId>((first + at) / 4), ours);
    at += (length + 3) / 4 * 4;
  }
}

void RemoteArena::forget_names() noexcept {
  name_bytes_read_ = 0;
  names_.clear();
  std::fill(std::begin(recent_names_), std::end(recent_names_), std::pair(kNoName, kNoName));
}

NameId RemoteArena::name_for(NameId theirs) noexcept {
  auto& recent = recent_names_[theirs % std::size(recent_names_)];
  if (recent.first == theirs) return recent.second;
  const auto found = std::lower_bound(names_.begin(), names_.end(), std::pair(theirs, kNoName));
  if (found == names_.end() || found->first != theirs) return Names::kLost;
  return (recent = *found).second;
}

NameId RemoteArena::translate(NameId theirs, Reading& reading) {
  if (theirs == kNoName) return Names::kOthers;
  if (name_for(theirs) == Names::kLost) read_new_names(reading);
  return name_for(theirs);
}

// A thread that ended before it was looked for keeps the id that it had inside.
int64_t RemoteArena::outer_tid(int64_t tid, int pid) {
  auto found = outer_tids_.find(tid);
  if (found == outer_tids_.end() && boot_ns() >= list_threads_at_ns_) {
    if (outer_tids_.size() > 4096) outer_tids_.clear();
    const std::string tasks = "/proc/" + std::to_string(pid) + "/task/";
    for (const std::string& outer : list_folder(tasks)) {
      const int64_t inner = innermost_id(read_file(tasks + outer + "/status").value_or(""));
      outer_tids_[inner] = number_at(outer, 0);
    }
    list_threads_at_ns_ = boot_ns() + kListThreadsEvery;
    found = outer_tids_.find(tid);
  }
  return found == outer_tids_.end() ? tid : found->second;
}

bool RemoteArena::clean(size_t table, std::byte* record, const Reading& reading, int64_t now_ns) {
  static const auto kChecks = find_checks();
  const Checks& checks = kChecks[table];
  int64_t earliest = 0;
  for (const size_t offset : checks.times) {
    const int64_t time = field<int64_t>(record, offset);
    if (time < earliest || time > now_ns + kClockSlack) return false;
    earliest = time;
  }
  for (const size_t offset : checks.names) {
    NameId& id = field<NameId>(record, offset);
    if (id != kNoName) id = name_for(id);
  }
  for (const size_t offset : checks.needed_names) {
    NameId& id = field<NameId>(record, offset);
    if (id == kNoName) id = Names::kLost;
  }
  for (const size_t offset : checks.readings) {
    double& reading_value = field<double>(record, offset);
    if (!(std::abs(reading_value) <= kLargestReading)) reading_value = kNullReal;
  }
  constexpr int64_t kHubBit = int64_t{1} << kIdCountBits;
  for (const size_t offset : checks.scope_ids) {
    int64_t& id = field<int64_t>(record, offset);
    if (id == kNull) continue;
    // The hub's records name the steps of the process's other recorder, and ranges of its own.
    const bool is_from_hub =
        role_ == wire::Role::Kernels && static_cast<uint64_t>(id) >> kIdCountBits == ordinal_;
    id = reading.identity.id_base | (is_from_hub ? kHubBit : 0) | (id & (kHubBit - 1));
  }
  if (const int pid = reading.identity.outer_pid) {
    for (const size_t offset : checks.tids) {
      int32_t& tid = field<int32_t>(record, offset);
      if (tid != kNull32) tid = narrowed(outer_tid(tid, pid));
    }
    // Where the field has 64 bits, this is its low half.
    for (const size_t offset : checks.pids) field<int32_t>(record, offset) = pid;
  }
  return true;
}

bool RemoteArena::read(const std::vector<wire::Run>& runs, Reading& reading) {
  if (!runs.empty()) read_new_names(reading);
  const size_t pages = ArenaOffsets(page_count_).pages;
  const int64_t now = boot_ns();
  for (const auto& [offset, tid, table, count] : runs) {
    if (table >= kTableCount || has_trait(table, kRollup)) return false;
    const size_t each = layout_of(table).record_bytes;
    if (offset / kPageBytes >= page_count_ || offset % kPageBytes + count * each > kPageBytes) {
      return false;
    }
    const int pid = reading.identity.outer_pid;
    std::byte* const first = reading.rows.add(table, count, pid ? outer_tid(tid, pid) : tid);
    if (!file_.read_at(first, count * each, pages + offset)) return false;
    uint32_t kept = 0;
    for (uint32_t row = 0; row < count; ++row) {
      if (!clean(table, first + row * each, reading, now)) continue;
      if (kept != row) std::memcpy(first + kept * each, first + row * each, each);
      ++kept;
    }
    reading.rows.remove_last(table, count - kept);
    reading.invalid += count - kept;
  }
  return true;
}

void RemoteArena::recover(const Visit& visit) const {
  struct Sink final : BatchSink {
    Sink(const Arena& states, const Visit& shown) : arena(states), show(shown) {}
    bool write(const Batch& batch) override {
      std::vector<wire::Run> runs = wire::runs_of(arena, batch);
      runs.resize(std::min(runs.size(), wire::kMostRuns));
      show({batch.number, {}}, runs);
      return true;
    }
    const Arena& arena;
    const Visit& show;
  };
  const std::shared_ptr<Arena> states = Arena::copy_states(file_, page_count_);
  if (!states) return;
  Sink sink(*states, visit);
  Drain::try_take(states)->run(sink);
  visit({0, wire::omissions_in(states->header())}, {});
}

void mark_recovered(const Fd& arena_file) noexcept {
  arena_file.write_at({reinterpret_cast<const char*>(&kRecoveredByDaemon), sizeof(uint64_t)},
                      offsetof(ArenaHeader, served_by));
  fallocate(arena_file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, sizeof(ArenaHeader),
            static_cast<off_t>(ArenaOffsets(kMaxPages).file_bytes));
}

}  // namespace aco::engine
