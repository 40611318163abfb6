#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "collectors/timing/event_pairs.hpp"
#include "core/ring/attributes.hpp"

namespace aco::python {

struct Slot;

// What gpu_steps.cpp keeps of a step between its two ends.
struct GpuStep {
  const void* process;  // An identity, which a fork changes.
  timing::Stream stream;
  timing::EventPair* events;  // Owned. Null unless the step is being timed.
  uint64_t thread_id;
  int64_t cost_ns;
  uint32_t begun_steps;  // On its stream, up to and with itself.
  int32_t stride;
  uint8_t untimed;  // A timing::Untimed.
  bool is_on_stream, follows_torch;
};

// One run of a step or span, from entry to exit. It outlives its exit for as long as a task or
// thread that was started inside it may name it as a parent. The GIL guards it.
struct Node {
  uint32_t references;
  NameId name;
  bool open;
  bool is_step;
  // Ended in another context than it began in, or never, so it is still on that context's stack.
  bool abandoned;
  bool skips_spans;          // Of a step, under the overhead budget.
  bool on_gpu;               // Of a step: whether `gpu` is in use.
  bool is_threadless;        // Of a step whose work is done elsewhere, such as in another process.
  uint16_t attribute_count;  // Two bytes, so that one store sets this and the flags.
  uint32_t place;            // Of a step: on the stack sampler's board, or 0.
  Slot* slot;
  uint64_t generation;
  int64_t id, parent_id, step_id, start_ns;

  Node* outer;  // Owned. The next on its context's stack.
  Node* step;   // Owned. Null in a step itself.

  // Identities, only ever compared.
  const void* context;
  const void* generator;  // The generator whose `with` statement this is, or null.
  // The id of the nearest scope, from this one outwards, that a generator holds.
  int64_t generator_scope_id;

  Node* next_in_bucket;
  Node* next_of_handle;

  // These five are a step's only.
  uint32_t moves;     // Counts signs of progress, which tell a stream from a hang.
  int64_t items;      // Null unless it was set while the step was open.
  int64_t waited_ns;  // Its row begins this long before `start_ns`.
  int64_t tokens, latest_token_ns;

  GpuStep gpu;
  NameId attribute_keys[kMostAttributes];
};

// Spare nodes, linked through `outer`, so that a span costs no allocation.
struct NodePool {
  static constexpr size_t kMostSpare = 256;
  Node* spare = nullptr;
  size_t count = 0;
};
inline NodePool node_pool;

inline Node* take_spare_node() noexcept {
  --node_pool.count;
  return std::exchange(node_pool.spare, node_pool.spare->outer);
}

inline void add_spare_node(Node* node) noexcept {
  ++node_pool.count;
  node->outer = std::exchange(node_pool.spare, node);
}

// The fields are left for the caller to set. Null when memory has run out.
inline Node* allocate_node() noexcept {
  return node_pool.spare ? take_spare_node() : new (std::nothrow) Node;
}

inline Node* retain(Node* node) noexcept {
  if (node) ++node->references;
  return node;
}

[[gnu::noinline]] inline void release(Node* node) noexcept {
  // A loop, since a stack can be deeper than recursion could go.
  while (node && --node->references == 0) {
    Node* const outer = node->outer;
    if (Node* const step = node->step; step && step->references > 1) {
      --step->references;
    } else if (step) {
      release(step);
    }
    if (node_pool.count == NodePool::kMostSpare) {
      delete node;
    } else {
      add_spare_node(node);
    }
    node = outer;
  }
}

}  // namespace aco::python
