#include "python/span_sampling.hpp"

#include <algorithm>

#include "python/scopes.hpp"

namespace aco::python {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// Leaving a span does about as much as entering it.
void note_cost(DaemonTerms& terms, int64_t entry_ns) noexcept {
  constexpr int64_t kFirstAtMost = 1000;
  const int64_t known = terms.span_cost_ns.load(kRelaxed);
  // A reading far above the rest was interrupted.
  const int64_t cost = std::min(2 * entry_ns, known ? 4 * known : kFirstAtMost);
  terms.span_cost_ns.store(known ? (7 * known + cost + 4) / 8 : cost, kRelaxed);
}

}  // namespace

bool one_in(uint32_t count) noexcept {
  static uint32_t state = 0x9E3779B9;
  state ^= state << 13;
  state ^= state >> 17;
  state ^= state << 5;
  return state % count == 0;
}

bool skips_span(Slot& slot) noexcept {
  if (slot.recorder->terms().span_stride.load(kRelaxed) == 1) return false;
  PyThreadState* thread = PyThreadState_Get();
  const ContextStack* stack = writable_stack(thread);
  Node* parent = find_parent(thread, stack ? stack->top : nullptr, slot);
  const Node* step = step_of(parent);
  return !step || step->skips_spans;
}

Node* enter_reviewed_scope(PyObject* name, bool wants_step) noexcept {
  const int64_t began_ns = globals.clock.now_ns();
  Node* node = enter_scope(name, wants_step);
  if (!node) return nullptr;
  DaemonTerms& terms = node->slot->recorder->terms();
  const uint32_t stride = terms.span_stride.load(kRelaxed);
  const uint32_t to_time = terms.spans_to_time.load(kRelaxed);
  if (node->is_step) {
    node->skips_spans = !one_in(stride);
  } else if (to_time) {
    note_cost(terms, globals.clock.now_ns() - began_ns);
    terms.spans_to_time.store(to_time - 1, kRelaxed);
  }
  if (stride == 1 && to_time == 0) terms.reviews_spans.store(false, kRelaxed);
  return node;
}

}  // namespace aco::python
