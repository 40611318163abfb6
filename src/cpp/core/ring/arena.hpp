#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.hpp"
#include "core/ring/layout.hpp"
#include "core/ring/records.hpp"

namespace aco {

// The memory that holds one recorder's rings and names.
class Arena {
 public:
  static constexpr size_t kNoPage = ~size_t{0};

  // A file in `folder`, of at most a quarter of the free space, which the host may need. Throws if
  // that is too little. It starts with a few pages and grows as it is used. Memory is reserved
  // before anything is stored in it, so that no store can raise SIGBUS.
  static std::shared_ptr<Arena> create(const std::string& folder, size_t ring_bytes,
                                       const ArenaOrigin& origin);
  // Private memory: no other process can drain it, and it dies with this one.
  static std::shared_ptr<Arena> create_private(size_t ring_bytes, const ArenaOrigin& origin);
  // Another process's arena. Throws unless the file is a whole arena of this version.
  static std::shared_ptr<Arena> attach(const std::string& path);

  // A private copy of an arena's header, page states and thread switches, without its names and
  // records. A drain of it tells where the records are in the file. Null if the file is too short.
  static std::shared_ptr<Arena> copy_states(const Fd& file, size_t page_count);

  // How the names of this user's arena files begin.
  static std::string file_prefix();

  // Empty for private memory.
  const std::string& path() const noexcept { return path_; }
  const ArenaOrigin& origin() const noexcept { return origin_; }
  size_t page_count() const noexcept { return page_count_; }
  ArenaHeader& header() const noexcept { return *at<ArenaHeader>(0); }
  PageState& state(size_t page) const noexcept { return at<PageState>(offsets_.states)[page]; }
  std::byte* page(size_t page) const noexcept {
    return at<std::byte>(offsets_.pages + page * kPageBytes);
  }
  char* name_area() const noexcept { return at<char>(offsets_.names); }
  // Copy 1 or 2 of the tally of missed steps, with memory for that many bytes. Null if it has none.
  std::byte* missed_copy(uint32_t copy, size_t size_bytes) const noexcept;
  // Empty for an id that points outside the names written so far.
  std::optional<std::string_view> name(NameId id) const noexcept;

  // Any thread of the owner may call these three. The first two return false if memory runs out.
  bool reserve_pages(size_t count) const noexcept;
  bool reserve_names(size_t from, size_t to) const noexcept;
  // Takes the file's whole space from its tmpfs, without mapping it, so that nobody else can.
  void set_space_aside() const noexcept;

  // Lock-free, from any thread of the owner. Relaxed: the counts guard nothing.
  size_t claim_page(bool essential) const noexcept;
  void count_overflow(Table table) const noexcept {
    header().overflowed[index_of(table)].fetch_add(1, std::memory_order_relaxed);
  }
  void count_invalid() const noexcept { header().invalid.fetch_add(1, std::memory_order_relaxed); }
  // Returns the number of a claim, which orders a ring's pages. It may ring the drain's bell.
  uint64_t number_claim() const noexcept;
  // For the drainer. The bell rings once, when there have been this many claims in all.
  void ring_at_claim(uint64_t claims) const noexcept { ring_at_claim_ = claims; }
  void free_page(size_t page) const noexcept;
  size_t claimed_count() const noexcept;
  template <typename Visit>
  void for_each_claimed(Visit visit) const {
    for (size_t word = 0; word < page_count_ / 64; ++word) {
      // Relaxed: a page's content is published through its own `committed`.
      for (uint64_t bits = bitmap()[word].load(std::memory_order_relaxed); bits; bits &= bits - 1) {
        visit(word * 64 + static_cast<size_t>(__builtin_ctzll(bits)));
      }
    }
  }

  // Returns the memory that holds nothing to the system. Only once nothing writes any more.
  void shrink() const noexcept;
  // False if the file stays, as it does once the owner has become another user.
  bool remove_file() const noexcept;
  // Frees the records, even while someone keeps the file open. Nothing may write any more.
  void discard_records() const noexcept;

 private:
  Arena(std::string path, Mapping memory, size_t page_count);
  void initialise(const ArenaOrigin& origin);
  bool grow_to_hold(size_t page) const noexcept;

  template <typename T>
  T* at(size_t offset) const noexcept {
    return reinterpret_cast<T*>(memory_.data() + offset);
  }
  std::atomic<uint64_t>* bitmap() const noexcept {
    return at<std::atomic<uint64_t>>(offsets_.bitmap);
  }

  std::string path_;
  Mapping memory_;
  // Copies: the owner of an attached arena could change its header at any time.
  size_t page_count_;
  ArenaOffsets offsets_;
  ArenaOrigin origin_ = {};
  std::optional<Lease> owner_lease_;
  // Both relaxed: a stale value only makes a thread ask the kernel again, or count a loss.
  mutable std::atomic<size_t> reserved_pages_ = 0;
  // Writers do not ask again, until reserve_pages() has succeeded for the drain.
  mutable std::atomic<bool> out_of_memory_ = false;
  // Sequentially consistent, like the header's `claims`: a writer raises that and reads this, and
  // the drain sets this and reads that, so one of them sees the other.
  mutable std::atomic<uint64_t> ring_at_claim_ = UINT64_MAX;
};

}  // namespace aco
