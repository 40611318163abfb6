#pragma once

// The bytes of an arena file, which other processes and other versions of aco read:
//
//   header | bitmap of claimed pages | page states | names | pages | tally of missed steps
//
// A writer's ring for a table is the sequence of pages that it claims, fills and seals. Writers
// share one pool of pages, and threads that take turns, as Python's do, share one writer. So memory
// does not grow with the number of threads.

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bell.hpp"

namespace aco {

constexpr uint64_t kArenaMagic = 0x32474E4952'4F4341;  // "ACORING2"
// Version 1 is the same, with zeros for `thread_switches`, `forked` and `finished`.
constexpr bool is_arena_magic(uint64_t magic) {
  return magic == kArenaMagic || magic == 0x31474E4952'4F4341;
}
constexpr size_t kPageBytes = 3072;
constexpr size_t kNameAreaBytes = 2 << 20;
constexpr size_t kMaxPages = 1 << 20;
constexpr size_t kMissedCopyBytes = 160 << 10;
constexpr size_t kTableSlots = 32;

// Bytes of the file that are locked, not written.
constexpr int kOwnerLease = 0;
constexpr int kDrainerLease = 1;
constexpr int kDaemonLease = 2;

// In `served_by`: the owner died, and aco-collect has taken what was left.
constexpr uint64_t kRecoveredByDaemon = ~uint64_t{0};

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock cannot be shared by processes");

// Who writes to the arena, and where its records belong.
struct ArenaOrigin {
  int64_t pid;
  int64_t parent_pid;
  int64_t start_ns;
  uint64_t ordinal;  // The process's number within its session.
  uint64_t max_spool_bytes;
  uint64_t spool_device, spool_inode;
  char spool_path[3072];
  // The rolling session that aco-collect last welcomed the owner to, or empty.
  char daemon_session[1024];
};

// How far the drainer got with its latest batch. See Drain.
enum class BatchPhase : uint64_t { Released, Chosen, Written };

struct TableCounts {
  uint64_t consumed[kTableSlots];   // Taken out of the rings, whether or not the write worked.
  uint64_t unwritten[kTableSlots];  // Of those, lost to write errors.
};

struct ArenaHeader {
  std::atomic<uint64_t> magic;  // Set last.
  uint64_t page_count;          // A multiple of 64.
  ArenaOrigin origin;

  // Written by the owner.
  alignas(64) std::atomic<uint64_t> claims;
  std::atomic<uint32_t> name_bytes;
  std::atomic<uint32_t> names_full;
  std::atomic<uint64_t> invalid;
  std::atomic<uint64_t> open_spans;  // At an orderly stop.
  // These two and `invalid` fall again by what aco-collect has been told of.
  std::atomic<uint64_t> overflowed[kTableSlots];
  std::atomic<uint64_t> spans_skipped;  // Under the overhead budget.
  // Not 0 while aco-collect takes the batches, and so the rest of them if the owner dies.
  std::atomic<uint64_t> served_by;
  std::atomic<int64_t> served_until_ns;  // 0 if it never has.
  uint32_t forked;                       // A forked process often ends normally by _exit.
  std::atomic<uint32_t> finished;        // All is written, but the owner may not remove the file.

  // Written by whoever holds the drainer's lease.
  alignas(64) std::atomic<uint64_t> progress;  // Batch number * 4 + BatchPhase.
  TableCounts counts;
  TableCounts counts_after_batch;
  // The token of the latest connection on which aco-collect was sent this file, or 0. That
  // connection counts the steps that the daemon missed.
  std::atomic<uint64_t> offered_as;
  std::atomic<uint32_t> missed_copy;  // 1 or 2, or 0 for none. See link/missed_steps.hpp.
  std::atomic<uint32_t> link_ended;   // The owner will offer nothing more.
  Bell bell;  // The owner's drain sleeps on it. Writers ring it, and aco-collect wakes it.
};
static_assert(sizeof(ArenaHeader) == 5632);

struct alignas(64) PageState {
  static constexpr uint32_t kSealed = 1u << 31;

  // Written by the claiming thread. The plain fields are valid once `committed` is not 0.
  std::atomic<uint32_t> committed;  // Records, plus kSealed when no more will come.
  uint32_t table;
  int64_t tid;     // Of the records before the first ThreadSwitch.
  uint64_t claim;  // Orders the pages of a ring.

  // Written by the drainer: records [drained, chosen) are in its current batch.
  uint32_t drained;
  uint32_t chosen;

  // Written by the claiming writer.
  std::atomic<uint32_t> thread_switches;
};
static_assert(sizeof(PageState) == 64);

// From this record of a page on, the records are another thread's. Switches fill a page from its
// end backwards, while its records fill it from the start.
struct ThreadSwitch {
  uint32_t first_record;
  int32_t tid;
};
// Each switch is followed by a record of at least 16 bytes.
constexpr size_t kMostThreadSwitches = kPageBytes / (sizeof(ThreadSwitch) + 16);

inline ThreadSwitch* thread_switch_in(std::byte* page, size_t index) noexcept {
  return reinterpret_cast<ThreadSwitch*>(page + kPageBytes) - 1 - index;
}

struct ArenaOffsets {
  explicit constexpr ArenaOffsets(size_t page_count)
      : bitmap(sizeof(ArenaHeader)),
        states(align(bitmap + page_count / 8)),
        names(align(states + page_count * sizeof(PageState))),
        pages(names + kNameAreaBytes),
        end(pages + page_count * kPageBytes),
        file_bytes(end + 2 * kMissedCopyBytes) {}

  // Files of earlier releases stop at the end of the pages.
  constexpr bool fit(size_t size_bytes) const {
    return size_bytes == file_bytes || size_bytes == end;
  }

  size_t bitmap, states, names, pages, end, file_bytes;

 private:
  // The largest memory page in use on Linux.
  static constexpr size_t align(size_t offset) { return (offset + 0xFFFF) & ~size_t{0xFFFF}; }
};

}  // namespace aco
