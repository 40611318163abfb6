#include "python/stacks/contexts.hpp"

#include <algorithm>

#include "python/context_stack.hpp"
#include "python/stacks/hooks.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

// The same walk as python::find_stack.
Address context_stack_of(const OwnMemory& memory, Address context) noexcept {
  using namespace python::layout;
  const python::ContextTrie& trie = python::context_trie;
  const Address variables = context ? memory.word_at(context + offsetof(Context, variables)) : 0;
  Address node = variables ? memory.word_at(variables + offsetof(Trie, root)) : 0;
  for (int shift = 0; node && shift < 32; shift += 5) {
    const uint32_t index = trie.hash >> shift & 31;
    SparseNode sparse;
    if (!memory.read(node, &sparse, offsetof(SparseNode, entries))) return 0;
    const PyTypeObject* type = sparse.ob_base.ob_base.ob_type;
    if (type == trie.full_node_type) {
      node = memory.word_at(node + offsetof(FullNode, children) + index * sizeof node);
      continue;
    }
    const auto before =
        static_cast<size_t>(__builtin_popcount(sparse.bitmap & ((1u << index) - 1)));
    Address entry[2];
    if (type != trie.sparse_node_type || !(sparse.bitmap >> index & 1) ||
        !memory.read(node + offsetof(SparseNode, entries) + before * sizeof entry, entry)) {
      return 0;
    }
    if (entry[0]) return entry[0] == address_of(trie.variable) ? entry[1] : 0;
    node = entry[1];
  }
  return 0;
}

}  // namespace

bool has_generator(const Frames& frames, Address generator) noexcept {
  return std::any_of(frames.begin(), frames.end(), [&](const Frame& frame) {
    return frame.address == generator + layout.generator_frame;
  });
}

std::optional<python::Node> read_node(const OwnMemory& memory, Address address) {
  python::Node node;
  if (!memory.read(address, &node, sizeof node)) return std::nullopt;
  // Freed memory may hold anything, and a bool may not.
  for (bool* flag : {&node.open, &node.is_step, &node.abandoned}) {
    if (field_at<uint8_t>(flag, 0) > 1) return std::nullopt;
  }
  return node;
}

Scope scope_in(const OwnMemory& memory, Address context, uint64_t generation,
               const Frames& frames) {
  constexpr int kMostSkipped = 16;
  const Address stack = context_stack_of(memory, context);
  Address next = stack ? memory.word_at(stack + offsetof(python::ContextStack, top)) : 0;
  for (int skipped = 0; next && skipped < kMostSkipped; ++skipped) {
    const auto node = read_node(memory, next);
    if (!node) break;
    next = address_of(node->outer);
    const bool is_suspended =
        node->generator && address_of(node->context) == context &&
        !has_generator(frames, address_of(node->generator) - layout.generator_exceptions);
    if (node->abandoned || node->generation != generation || is_suspended) continue;
    const auto step = node->is_step ? node : read_node(memory, address_of(node->step));
    if (!step || !is_on_board(step->place, node->step_id)) break;
    return {node->step_id, node->is_step ? kNull : node->id, step->place};
  }
  return {};
}

}  // namespace aco::stacks
