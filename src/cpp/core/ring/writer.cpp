#include "core/ring/writer.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace aco {

namespace {

// Release: the drainer may hand the page to another writer once it sees the seal.
void seal(PageState& state, uint32_t count) noexcept {
  state.committed.store(count | PageState::kSealed, std::memory_order_release);
}

}  // namespace

RingWriter::RingWriter(const std::shared_ptr<Arena>& arena) noexcept
    : arena_(arena.get()),
      arena_if_alive_(arena),
      tid_(static_cast<int32_t>(syscall(SYS_gettid))) {}

RingWriter::~RingWriter() {
  const std::shared_ptr<Arena> alive = arena_if_alive_.lock();
  if (!alive) return;
  for (const Ring& ring : rings_) {
    if (PageState* state = ring.state ? ring.state : ring.parked) seal(*state, ring.count);
  }
}

void RingWriter::switch_thread(int32_t tid) noexcept {
  if (std::exchange(tid_, tid) == tid) return;
  for (; opened_tables_; opened_tables_ &= opened_tables_ - 1) {
    Ring& ring = rings_[__builtin_ctz(opened_tables_)];
    ring.parked = std::exchange(ring.state, nullptr);
  }
}

// False, with the page sealed, if it has no room for a switch and a record.
bool RingWriter::resume(Ring& ring, size_t record_bytes) const noexcept {
  PageState& state = *std::exchange(ring.parked, nullptr);
  const uint32_t switches = state.thread_switches.load(std::memory_order_relaxed);
  ring.capacity =
      static_cast<uint32_t>((kPageBytes - (switches + 1) * sizeof(ThreadSwitch)) / record_bytes);
  if (ring.count >= ring.capacity || switches == kMostThreadSwitches) {
    seal(state, ring.count);
    return false;
  }
  *thread_switch_in(ring.page, switches) = {ring.count, tid_};
  // Release: the drainer that sees the number sees the switch.
  state.thread_switches.store(switches + 1, std::memory_order_release);
  ring.state = &state;
  return true;
}

bool RingWriter::open(Table table, size_t record_bytes) noexcept {
  static_assert(kTableCount <= 32);
  const auto index = index_of(table);
  Ring& ring = rings_[index];
  opened_tables_ |= 1u << index;
  if (ring.parked && resume(ring, record_bytes)) return true;

  const size_t page = arena_->claim_page(has_trait(index, kEssential));
  if (page == Arena::kNoPage) {
    arena_->count_overflow(table);
    return false;
  }
  PageState& state = arena_->state(page);
  state.table = static_cast<uint32_t>(index);
  state.tid = tid_;
  // Relaxed: the first commit publishes it.
  state.thread_switches.store(0, std::memory_order_relaxed);
  state.claim = arena_->number_claim();
  ring = {&state, arena_->page(page), 0, static_cast<uint32_t>(kPageBytes / record_bytes)};
  return true;
}

}  // namespace aco
