#pragma once

// What Python's threads tell the stack sampler: which steps are open, and how long steps took.
// They write under the GIL, and the sampler reads without it.

#include <Python.h>

#include <atomic>

#include "collectors/stacks/signals.hpp"
#include "collectors/stacks/usual_times.hpp"
#include "core/recorder/recorder.hpp"

namespace aco::stacks {

// Python's objects are given by address only: any of them may be freed at any time.
struct OpenStep {
  int64_t start_ns;
  uint64_t generation;  // Of its Slot.
  const void* node;
  const void* thread;  // The PyThreadState that began it.
  // The outermost coroutine that was running then, and the one that began the step itself, if any.
  const void* outer;
  const void* inner;
  const void* inner_code;
  const void* loop_context;  // With those: the thread's context between two callbacks.
  NameId name;
  uint32_t next_free;
};

struct alignas(8) EndedStep {
  NameId name;
  float duration_ns;
};

// A step's place is its index here. Place 0 is for steps that the sampler does not know of.
struct StepBoard {
  static constexpr uint32_t kPlaces = 1 << 15, kEnded = 1 << 10;

  bool is_on[2];  // By SlotIndex.
  uint32_t open, first_free;
  std::atomic<uint32_t> last_place, ended_count, left_out;
  // The step's id, or 0 for a free place. They are apart so that the sampler can scan them quickly.
  std::atomic<int64_t> ids[kPlaces];
  OpenStep steps[kPlaces];
  // The oldest are overwritten.
  std::atomic<EndedStep> ended[kEnded];
  // When steps ended that may have been late, by their id modulo the size.
  struct {
    std::atomic<int64_t> id, end_ns;
  } long_ends[256];
};
inline StepBoard board;

// Relaxed: it orders nothing.
inline bool is_on_board(uint32_t place, int64_t id) noexcept {
  return place < StepBoard::kPlaces && board.ids[place].load(std::memory_order_relaxed) == id;
}

// Fills in the fields from `outer` to `loop_context`.
void note_coroutines(PyThreadState* thread, OpenStep& step) noexcept;

// Returns the step's place, for end_step() or forget_step().
inline uint32_t begin_step(PyThreadState* thread, size_t slot_index, uint64_t generation,
                           const void* node, int64_t id, NameId name, int64_t start_ns) noexcept {
  if (!board.is_on[slot_index]) return 0;
  // Relaxed, here and below: the GIL orders the writers, and the sampler goes by `ids` alone.
  uint32_t place = board.first_free;
  if (place) {
    board.first_free = board.steps[place].next_free;
  } else {
    place = board.last_place.load(std::memory_order_relaxed) + 1;
    if (place == StepBoard::kPlaces) {
      board.left_out.fetch_add(1, std::memory_order_relaxed);
      return 0;
    }
    board.last_place.store(place, std::memory_order_relaxed);
  }
  ++board.open;
  OpenStep& step = board.steps[place];
  // Release, twice: the sampler keeps its copy of a step only if the id is the same on both sides.
  std::atomic_thread_fence(std::memory_order_release);
  step = {start_ns, generation, node, thread, nullptr, nullptr, nullptr, nullptr, name, 0};
  if (thread->exc_info->previous_item) note_coroutines(thread, step);
  board.ids[place].store(id, std::memory_order_release);
  // One system call, for a recording's first step, or the first after seconds without any.
  if (__builtin_expect(signals.parked.load(std::memory_order_relaxed), 0)) wake_samplers();
  return place;
}

// For a step that will have no record. Sets `place` to 0.
inline void forget_step(uint32_t& place) noexcept {
  if (!place) return;
  board.ids[place].store(0, std::memory_order_relaxed);
  board.steps[place].next_free = board.first_free;
  board.first_free = std::exchange(place, 0);
  if (--board.open > 0) return;
  // So that a past crowd of steps leaves nothing to scan.
  board.first_free = 0;
  board.last_place.store(0, std::memory_order_relaxed);
}

// For a step whose work is done elsewhere. It stays only to have its event loop sampled.
inline void keep_only_for_loop(uint32_t& place) noexcept {
  if (place && !board.steps[place].outer) forget_step(place);
}

inline void end_step(uint32_t& place, int64_t end_ns) noexcept {
  if (!place) return;
  const OpenStep& step = board.steps[place];
  const uint32_t count = board.ended_count.load(std::memory_order_relaxed);
  board.ended[count % StepBoard::kEnded].store(
      {step.name, static_cast<float>(end_ns - step.start_ns)}, std::memory_order_relaxed);
  // Release: the sampler that sees the count sees the duration.
  board.ended_count.store(count + 1, std::memory_order_release);
  if (end_ns - step.start_ns > kLeastDelay) {
    const int64_t id = board.ids[place].load(std::memory_order_relaxed);
    auto& end = board.long_ends[static_cast<uint64_t>(id) % std::size(board.long_ends)];
    end.end_ns.store(end_ns, std::memory_order_relaxed);
    // Release: the sampler that sees the id sees the time.
    end.id.store(id, std::memory_order_release);
  }
  forget_step(place);
}

// Call it with the GIL, just before a recorder starts in that slot, even if `hz` is 0. `generation`
// is the one that the slot is about to get. The result, which may be empty, starts the sampler and
// is for another thread to call.
std::function<void(Recorder&)> prepare_sampler(size_t slot_index, uint64_t generation, double hz);

}  // namespace aco::stacks
