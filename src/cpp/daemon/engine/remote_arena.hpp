#pragma once

#include <functional>
#include <unordered_map>

#include "base/clock.hpp"
#include "core/link/missed_steps.hpp"
#include "core/link/protocol.hpp"
#include "daemon/engine/record_buffer.hpp"

namespace aco::engine {

// How far a client's clock may seem to be from the daemon's.
constexpr int64_t kClockSlack = 60 * kSecond;

// What sets one client's numbers apart from the others' in a session.
struct Identity {
  int64_t id_base = 0;
  // Set for a client in another pid namespace, whose threads have other ids there.
  int outer_pid = 0;
};

// A client's arena, which may hold anything and change or shrink at any moment. It is never read
// through a mapping: bytes are copied, then checked, then used.
class RemoteArena {
 public:
  // Throws, in words for the client, unless the file is an arena of that user's in shared memory.
  // It takes the file only then.
  RemoteArena(Fd& file, uid_t uid, wire::Role role);

  struct Reading {
    Names& names;
    Identity identity;
    size_t name_bytes_left;
    RecordBuffer& rows;
    uint64_t invalid = 0;  // Records with impossible times, which are left out.
  };
  // False if a run is not inside the arena.
  bool read(const std::vector<wire::Run>& runs, Reading& reading);

  // The daemon's id for one of the client's name ids. Names::kOthers for kNoName.
  NameId translate(NameId theirs, Reading& reading);

  // Call it before a reading that has other `names` than the last.
  void forget_names() noexcept;

  bool owner_lives() const noexcept { return file_.is_locked(kOwnerLease); }
  // Has the owner's drain read its messages now. One that is just going to sleep misses this.
  void wake_drain() const noexcept;
  uint64_t served_by() const noexcept;
  uint64_t offered_as() const noexcept;
  bool is_forked() const noexcept;
  bool link_ended() const noexcept;
  // Only the holder of the daemon's lease may store the arena's records.
  bool has_lease() const noexcept { return has_lease_; }
  void give_up_lease() noexcept;
  // Changes with each batch that anyone drains. Empty while there is a drainer.
  std::optional<uint64_t> progress_at_rest() const noexcept;
  // The client's tally of the steps that the daemon missed, with the client's name ids.
  std::pair<MissedTally, std::vector<MissedBucket>> missed_steps() const;
  // recover() visits each batch that a dead owner left, and then, as batch 0, its counts of losses.
  using Visit = std::function<void(const wire::Offer&, const std::vector<wire::Run>&)>;
  void recover(const Visit& visit) const;
  Fd take_file() noexcept { return std::move(file_); }

 private:
  // 0 if the file is too short.
  template <typename Value>
  Value read_header(size_t offset) const noexcept {
    Value value;
    return file_.read_at(&value, sizeof value, offset) ? value : 0;
  }
  void read_new_names(Reading& reading);
  // False if the record is invalid.
  bool clean(size_t table, std::byte* record, const Reading& reading, int64_t now_ns);
  NameId name_for(NameId theirs) noexcept;
  int64_t outer_tid(int64_t tid, int pid);

  Fd file_;
  size_t page_count_ = 0, header_mapping_bytes_ = 0;
  uint64_t ordinal_ = 0;
  const wire::Role role_;
  bool has_lease_ = false;
  size_t name_bytes_read_ = 0;
  std::vector<std::pair<NameId, NameId>> names_;  // Theirs, rising, and ours.
  std::pair<NameId, NameId> recent_names_[64] = {};
  std::unordered_map<int64_t, int64_t> outer_tids_;
  int64_t list_threads_at_ns_ = 0;
};

// Tells whoever finds the file later that its records are stored, and frees their memory. Its
// owner's user can make this block.
void mark_recovered(const Fd& arena_file) noexcept;

}  // namespace aco::engine
