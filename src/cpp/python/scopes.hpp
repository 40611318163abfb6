#pragma once

// Entering and leaving steps and spans. Inline, because this is the hot path.

#include "python/context_stack.hpp"
#include "python/generators.hpp"
#include "python/gpu_steps.hpp"
#include "python/slots.hpp"
#include "python/stacks/hooks.hpp"

namespace aco::python {

// The scope that an event belongs to, given the top of its context's stack.
inline Node* find_parent(PyThreadState* thread, Node* top, const Slot& slot) noexcept {
  // A copy of a context does inherit a generator's scope: that is a task started inside it.
  while (top && (top->abandoned || top->generation != slot.generation ||
                 (top->generator && top->context == thread->context))) {
    top = top->outer;
  }
  if (__builtin_expect(open_generator_scopes == 0, 1)) return top;
  Node* held = running_generator_scope(thread, slot.generation);
  return held && !(top && top->generator_scope_id == held->id) ? held : top;
}

inline int64_t span_id_of(const Node* parent) noexcept {
  return parent && !parent->is_step ? parent->id : kNull;
}

inline int64_t step_id_of(const Node* parent) noexcept { return parent ? parent->step_id : kNull; }

inline Node* step_of(Node* scope) noexcept {
  return scope && !scope->is_step ? scope->step : scope;
}

// Fills a new node, which has one reference and is on no stack.
[[gnu::always_inline]] inline void start_node(Node* node, PyThreadState* thread, Slot& slot,
                                              int64_t now_ns, NameId name, Node* parent,
                                              bool is_step) noexcept {
  const int64_t id = slot.next_id++;
  node->parent_id = span_id_of(parent);
  node->step_id = is_step ? id : step_id_of(parent);
  node->generator_scope_id = parent ? parent->generator_scope_id : kNull;
  node->step = is_step ? nullptr : retain(step_of(parent));
  node->references = 1;
  node->name = name;
  node->open = true;
  node->is_step = is_step;
  node->abandoned = false;
  node->skips_spans = false;
  node->on_gpu = false;
  node->is_threadless = false;
  node->attribute_count = 0;
  node->slot = &slot;
  node->generation = slot.generation;
  node->id = id;
  node->start_ns = now_ns;
  node->outer = nullptr;
  node->context = node->generator = nullptr;
  if (is_step) {
    node->moves = 0;
    node->items = kNull;
    node->waited_ns = node->tokens = 0;
    node->latest_token_ns = now_ns;
    write(thread, slot, StepBeginRecord{now_ns, id, name});
    node->place = stacks::begin_step(thread, slot.index, slot.generation, node, id, name, now_ns);
  } else {
    ++slot.open_spans;
  }
}

// Writes the record of a node whose recorder is still there.
[[gnu::always_inline]] inline void finish_node(Node* node, PyThreadState* thread, int64_t now_ns,
                                               int64_t items, NameId error, bool is_step) noexcept {
  Slot& slot = *node->slot;
  if (is_step) {
    stacks::end_step(node->place, now_ns);
    write_made(thread, slot, [&] {
      const int64_t known_items = node->items == kNull ? items : node->items;
      return StepRecord{
          node->start_ns - node->waited_ns, now_ns, node->id, known_items, node->name, error};
    });
  } else {
    --slot.open_spans;
    if (node->step) ++node->step->moves;
    write_made(thread, slot, [&] {
      return SpanRecord{node->start_ns, now_ns,     node->id, node->parent_id,
                        node->step_id,  node->name, error};
    });
  }
}

// A step if `wants_step` and `parent` is in no step that is still open, else a span.
[[gnu::always_inline]] inline Node* open_node(PyThreadState* thread, Slot& slot, int64_t now_ns,
                                              PyObject* name, Node* parent,
                                              bool wants_step) noexcept {
  const Node* step = step_of(parent);
  const bool is_step = wants_step && !(step && step->open);
  Node* node = allocate_node();
  if (node) {
    start_node(node, thread, slot, now_ns, intern(slot, name), parent, is_step);
  } else {
    slot.recorder->arena()->count_overflow(is_step ? Table::Steps : Table::Spans);
  }
  return node;
}

// Writes the record, unless the recorder that saw the start has gone. `error` may be null.
[[gnu::always_inline]] inline void close_node(PyThreadState* thread, Node* node, int64_t items,
                                              const char* error) noexcept {
  node->open = false;
  Slot& slot = *node->slot;
  if (slot.generation != node->generation) {
    if (node->is_step) stacks::forget_step(node->place);
    if (node->on_gpu) abandon_gpu_step(*node);
    return;
  }
  const int64_t now = globals.clock.now_ns();
  const NameId error_id = error ? slot.recorder->names().intern(error) : kNoName;
  finish_node(node, thread, now, items, error_id, node->is_step);
  if (node->on_gpu) end_gpu_step(thread, *node, now);
}

// Opens a scope on the current context's stack. Null if it is not being recorded.
[[gnu::always_inline]] inline Node* enter_scope(PyObject* name, bool wants_step) noexcept {
  PyThreadState* thread = PyThreadState_Get();
  // First, because it can run Python code, which could stop the recorder.
  const void* generator = entering_generator(thread);
  const int64_t now = globals.clock.now_ns();
  Slot* slot = slot_at(now);
  if (!slot) return nullptr;
  ContextStack* stack = writable_stack(thread);
  while (stack && stack->top && stack->top->abandoned) {
    release(std::exchange(stack->top, retain(stack->top->outer)));
  }
  Node* parent = find_parent(thread, stack ? stack->top : nullptr, *slot);
  Node* node = open_node(thread, *slot, now, name, parent, wants_step);
  if (!node || !stack) return node;
  node->context = thread->context;
  node->outer = std::exchange(stack->top, retain(node));
  if (generator) {
    node->generator = generator;
    node->generator_scope_id = node->id;
    add_generator_scope(node);
  }
  return node;
}

inline void exit_scope(Node* node, int64_t items, const char* error) noexcept {
  PyThreadState* thread = PyThreadState_Get();
  close_node(thread, node, items, error);
  if (node->generator) remove_generator_scope(node);
  ContextStack* stack = node->context == thread->context ? writable_stack(thread) : nullptr;
  // It is the top, unless generators have been interleaved.
  for (Node** link = stack ? &stack->top : nullptr; link && *link; link = &(*link)->outer) {
    if (*link != node) continue;
    *link = std::exchange(node->outer, nullptr);
    release(node);
    return;
  }
  node->abandoned = true;
}

// For a scope whose handle was dropped without an exit.
inline void abandon_scope(Node* node) noexcept {
  if (node->generator) remove_generator_scope(node);
  if (node->is_step) stacks::forget_step(node->place);
  if (node->on_gpu) abandon_gpu_step(*node);
  node->open = false;
  node->abandoned = true;
}

}  // namespace aco::python
