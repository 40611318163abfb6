#include "core/drain/recovery.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <ctime>
#include <system_error>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "core/drain/drain.hpp"
#include "core/link/missed_steps.hpp"
#include "core/spool/access.hpp"
#include "core/spool/writer.hpp"

namespace aco {
namespace {

// A spool that is not where it was may have been moved, or belong to another container that shares
// /dev/shm, so its arena waits this long to be claimed.
constexpr time_t kOrphanSeconds = 24 * 60 * 60;
// How long aco-collect has to come for the rings of a process that ended before it was welcomed.
constexpr int64_t kDaemonGrace = 2 * kSecond;
// The arena of a process that served one request holds about 50 KB.
constexpr size_t kMostDeadArenas = 64;
constexpr int64_t kMostDeadBytes = 12 << 20;

struct WriteFailed {};

// A live process must drop what it cannot write. A dead one's records can wait for a later try.
class InsistentSink final : public BatchSink {
 public:
  InsistentSink(BatchSink& sink, const Arena& arena) : sink_(sink), missed_(arena) {}
  bool write(const Batch& batch) override {
    // For an aco-collect that is stalled, and will read the rings when it continues.
    missed_.add(batch);
    if (!sink_.write(batch)) throw WriteFailed();
    return true;
  }

 private:
  BatchSink& sink_;
  MissedSteps missed_;
};

// The daemon has counted them.
void disown_omissions(ArenaHeader& header) {
  for (auto& count : header.overflowed) count = 0;
  header.invalid = header.spans_skipped = 0;
  header.served_until_ns = INT64_MAX;
}

bool belongs_to(const Arena& arena, const std::string& spool_folder) {
  const std::optional<FolderId> folder = identify_spool(spool_folder);
  return folder && folder->device == arena.origin().spool_device &&
         folder->inode == arena.origin().spool_inode;
}

struct ArenaFile {
  std::string path;
  int64_t pid = 0, start_ns = 0, size_bytes = 0;
};

// This user's arena files, oldest first.
std::vector<ArenaFile> list_arenas(const std::string& ring_folder) {
  std::vector<ArenaFile> files;
  const std::string prefix = Arena::file_prefix();
  for (const std::string& name : list_folder(ring_folder)) {
    if (!starts_with(name, prefix) || !ends_with(name, ".rings")) continue;
    ArenaFile& file = files.emplace_back(ArenaFile{ring_folder + "/" + name});
    std::sscanf(name.c_str() + prefix.size(), "%" SCNd64 "-%" SCNd64, &file.pid, &file.start_ns);
  }
  std::sort(files.begin(), files.end(), [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  return files;
}

// An arena that was offered to aco-collect is left to it if it began after `left_to_daemon_ns`.
Recovery sweep_one(const std::string& path, int64_t left_to_daemon_ns) {
  struct stat status;
  if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    return Recovery::Missing;
  }
  const bool expired = time(nullptr) - status.st_mtime > kOrphanSeconds;
  try {
    // A new file is empty until its owner has the lease.
    if ((status.st_size == 0 && !expired) || Lease::is_held(path, kOwnerLease)) {
      return Recovery::InUse;
    }
    const std::shared_ptr<Arena> arena = Arena::attach(path);
    const uint64_t served_by = arena->header().served_by;
    if (served_by && served_by != kRecoveredByDaemon &&
        arena->origin().start_ns > left_to_daemon_ns) {
      return Recovery::InUse;
    }
    const std::string spool = arena->origin().spool_path;
    const Recovery outcome =
        belongs_to(*arena, spool) ? recover_arena(path, spool) : Recovery::Failed;
    if (outcome == Recovery::Done) withdraw_if_unused(*arena, spool);
    if (outcome != Recovery::Failed) return outcome;
    arena->shrink();
  } catch (const std::runtime_error&) {
    // Half made, just removed, or of another version, which may yet come for it.
  }
  if (expired) unlink(path.c_str());
  return Recovery::Failed;
}

}  // namespace

bool arena_belongs_to(const std::string& arena_path, const std::string& spool_folder) {
  return belongs_to(*Arena::attach(arena_path), spool_folder);
}

Recovery recover_arena(const std::string& arena_path, const std::string& spool_folder) {
  try {
    if (Lease::is_held(arena_path, kOwnerLease)) return Recovery::InUse;
    const std::shared_ptr<Arena> arena = Arena::attach(arena_path);
    // A daemon that is still there takes what is left, and says so before it lets go.
    const std::optional<Lease> instead_of_daemon = Lease::try_take(arena_path, kDaemonLease);
    if (arena->header().served_by && !instead_of_daemon) return Recovery::InUse;
    std::optional<Drain> drain = Drain::try_take(arena);
    if (!drain) return Recovery::InUse;
    // Another has recovered it between the opening of the file and the taking of the lease.
    if (access(arena_path.c_str(), F_OK) != 0) return Recovery::Missing;
    if (arena->header().finished) return arena->remove_file() ? Recovery::Done : Recovery::Failed;
    SpoolWriter spool(*arena, spool_folder);
    InsistentSink sink(spool, *arena);
    if (arena->header().served_by == kRecoveredByDaemon) {
      disown_omissions(arena->header());
    } else {
      // For a daemon that has yet to read the owner's greeting.
      arena->header().served_by = 0;
      drain->run(sink);
    }
    if (!spool.write_ledger(ProcessState::Recovered)) return Recovery::Failed;
    // The greeting that waits for a stopped daemon keeps the file open.
    if (arena->remove_file()) arena->discard_records();
    return Recovery::Done;
  } catch (const WriteFailed&) {
    return Recovery::Failed;
  } catch (const std::system_error& error) {
    if (error.code().value() == ENOENT) return Recovery::Missing;
    throw;
  }
}

bool sweep_dead_arenas(const std::string& ring_folder,
                       const std::function<bool()>& keep_going) noexcept {
  bool found = false;
  try {
    for (const ArenaFile& file : list_arenas(ring_folder)) {
      found |= sweep_one(file.path, boot_ns() - kDaemonGrace) == Recovery::Done;
      if (!keep_going()) break;
    }
  } catch (const std::bad_alloc&) {
    // The next sweep tries again.
  }
  return found;
}

void limit_dead_arenas(const std::string& ring_folder, bool by_size) noexcept {
  try {
    std::vector<ArenaFile> files;
    int64_t total_bytes = 0;
    for (ArenaFile& file : list_arenas(ring_folder)) {
      struct stat status;
      // Only a quick guess at whether it has ended. The owner's lease has the last word.
      if (getpgid(static_cast<pid_t>(file.pid)) >= 0) continue;
      if (by_size && lstat(file.path.c_str(), &status) == 0)
        file.size_bytes = status.st_blocks * 512;
      total_bytes += file.size_bytes;
      files.push_back(std::move(file));
    }
    if (total_bytes > kMostDeadBytes) {
      std::stable_sort(files.begin(), files.end(),
                       [](auto& a, auto& b) { return a.size_bytes < b.size_bytes; });
    } else if (files.size() > kMostDeadArenas) {
      // The latest are left to aco-collect, and the oldest may wait for a spool that has gone.
      files.resize(files.size() - kMostDeadArenas / 2);
    } else {
      return;
    }
    size_t recovered = 0, tried = 0;
    for (auto file = files.rbegin(); file != files.rend() && recovered < 2 && tried < 16; ++file) {
      recovered += sweep_one(file->path, INT64_MAX) == Recovery::Done;
      ++tried;
    }
  } catch (const std::bad_alloc&) {
    // The next process tries again.
  }
}

}  // namespace aco
