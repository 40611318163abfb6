#pragma once

#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "base/cache.hpp"
#include "core/ring/arena.hpp"

namespace aco {

// The rings of one thread, or of threads that take turns under one lock, in one arena. Writing
// never blocks or allocates, and enters the kernel only to grow the arena or, as a burst begins,
// to wake the drain.
// The caller keeps the arena alive while it writes; the destructor needs no such promise.
class RingWriter {
 public:
  explicit RingWriter(const std::shared_ptr<Arena>& arena) noexcept;
  RingWriter(const RingWriter&) = delete;
  RingWriter& operator=(const RingWriter&) = delete;
  ~RingWriter();

  // A record that finds no room is counted in the arena's header.
  template <typename Record>
  [[gnu::always_inline]] void write(const Record& record) noexcept {
    write_made([&]() -> const Record& { return record; });
  }

  // The same for the record that `make` returns. It is called once there is room, so the record's
  // fields go straight into the ring.
  template <typename Make>
  [[gnu::always_inline]] void write_made(Make make) noexcept {
    using Record = std::decay_t<decltype(make())>;
    Ring& ring = rings_[index_of(Record::kTable)];
    if (__builtin_expect(!ring.state, 0) && !open(Record::kTable, sizeof(Record))) return;
    Record* const place = reinterpret_cast<Record*>(ring.page) + ring.count;
    *place = make();
    // The drain's core read this memory last, and a store that waits for it holds up all others.
    for (size_t line = 0; line < sizeof(Record); line += kCacheLineBytes) {
      prefetch_to_write(reinterpret_cast<const char*>(place) + kWriteAheadBytes + line);
    }
    const uint32_t count = ++ring.count;
    // Release: the drainer that sees the count sees the record.
    if (__builtin_expect(count == ring.capacity, 0)) {
      std::exchange(ring.state, nullptr)
          ->committed.store(count | PageState::kSealed, std::memory_order_release);
    } else {
      ring.state->committed.store(count, std::memory_order_release);
    }
  }

  // The records from here on are that thread's.
  void switch_thread(int32_t tid) noexcept;

 private:
  static constexpr size_t kWriteAheadBytes = 6 * kCacheLineBytes;

  struct Ring {
    PageState* state = nullptr;
    std::byte* page = nullptr;
    uint32_t count = 0, capacity = 0;
    // In place of `state` after a switch, until the new thread writes to this table.
    PageState* parked = nullptr;
  };

  [[gnu::noinline]] bool open(Table table, size_t record_bytes) noexcept;
  bool resume(Ring& ring, size_t record_bytes) const noexcept;

  Ring rings_[kTableCount];
  uint32_t opened_tables_ = 0;  // A bit for each that has been opened since the last switch.
  Arena* arena_;
  std::weak_ptr<Arena> arena_if_alive_;
  int32_t tid_;
};

}  // namespace aco
