#pragma once

// A short cut through scopes.hpp for nearly all steps and spans: those that nest in the ordinary
// way, in a context that nobody shares, under a name that has been seen. Both functions check
// everything before they change anything, and leave any other case to scopes.hpp.

#include "base/branch.hpp"
#include "python/scopes.hpp"

namespace aco::python {

// As enter_scope, while a slot is active. Null if this is not the usual case.
template <bool kIsStep>
[[gnu::always_inline]] inline Node* enter_usual_scope(PyObject* name) noexcept {
  if (rarely(open_generator_scopes)) return nullptr;
  PyThreadState* const thread = PyThreadState_Get();
  // The question can run Python code, which could stop the recorder.
  if (rarely(is_in_generator_or_coroutine(thread)) &&
      (find_entering_generator(thread) || !globals.active)) {
    return nullptr;
  }
  const int64_t now = globals.clock.now_ns();
  Slot* const slot = globals.active;
  // A recorder that has been stopped covers nothing.
  if (rarely(!slot->recorder->covers(now)) ||
      rarely(slot->recorder->terms().reviews_spans.load(std::memory_order_relaxed))) {
    return nullptr;
  }
  ContextStack* const stack = find_stack_as_before(thread->context);
  const Slot::CachedName& cached = cache_entry(*slot, name);
  Node* const node = node_pool.spare;
  if (rarely(!stack) || rarely(cached.text != name) || rarely(!node)) return nullptr;
  Node* const parent = stack->top;
  if (parent && (kIsStep || rarely(parent->abandoned) || rarely(parent->generator) ||
                 rarely(parent->generation != slot->generation))) {
    return nullptr;
  }
  take_spare_node();
  start_node(node, thread, *slot, now, cached.id, kIsStep ? nullptr : parent, kIsStep);
  node->references = 2;  // The caller's and the stack's.
  node->context = thread->context;
  node->outer = parent;
  stack->top = node;
  return node;
}

// For a node of enter_usual_scope: as exit_scope without an error, followed by release(). It sets
// `open` to null. False if this is not the usual case.
template <bool kIsStep>
[[gnu::always_inline]] inline bool exit_usual_scope(Node*& open, int64_t items) noexcept {
  const int64_t now = globals.clock.now_ns();
  PyThreadState* const thread = PyThreadState_Get();
  Node* const node = open;
  ContextStack* const stack = find_stack_as_before(thread->context);
  if (rarely(!stack) || rarely(stack->top != node) || rarely(node->context != thread->context) ||
      rarely(node->slot->generation != node->generation) || rarely(kIsStep && node->on_gpu)) {
    return false;
  }
  open = nullptr;
  stack->top = node->outer;
  node->open = false;
  finish_node(node, thread, now, items, kNoName, kIsStep);
  Node* const step = kIsStep ? nullptr : node->step;
  if (rarely(node->references > 2) || rarely(step && step->references == 1) ||
      rarely(node_pool.count == NodePool::kMostSpare)) {
    --node->references;
    node->outer = nullptr;
    release(node);
    return true;
  }
  if (step) --step->references;
  add_spare_node(node);
  return true;
}

}  // namespace aco::python
