#pragma once

// The stack of open scopes lives in a context variable, so asyncio tasks and copied contexts
// inherit it exactly. Setting a variable costs more than a whole span may, so the variable holds a
// mutable stack that is copied on write: it changes in place while no other context can see it.
//
// A context's variables are an immutable hash trie, and a copy shares the trie's nodes. So no other
// context can see the stack when every object on the path to it has one reference. That walk
// mirrors CPython's private layout, and is compiled only for versions that the tests have run on.
// Any other version sets the variable each time, with the same result.

#include <Python.h>

#include "base/branch.hpp"
#include "python/node.hpp"

#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)
#define ACO_KNOWS_CONTEXT_LAYOUT 1
#endif

namespace aco::python {

struct ContextStack {
  PyObject_HEAD
  Node* top;  // Owned.
};

struct ContextTrie {
  PyObject* variable = nullptr;
  PyTypeObject* stack_type = nullptr;
  uint32_t hash = 0;
  // Where the variable last was among the entries of a trie's root. Only a guess.
  Py_ssize_t root_entry = 0;
  // Null unless the layout passed its check at import.
  PyTypeObject* sparse_node_type = nullptr;
  PyTypeObject* full_node_type = nullptr;
};
extern ContextTrie context_trie;

void init_context_stack();
// Replaces the current context's stack by a copy. Null when memory has run out.
[[gnu::cold]] ContextStack* copy_stack() noexcept;
// The innermost node of the current context, without changing anything.
Node* peek_top() noexcept;

namespace layout {

struct Context {
  PyObject_HEAD
  PyObject* previous;
  PyObject* variables;
};
struct Trie {
  PyObject_HEAD
  PyObject* root;
};
// For each bit that is set, a key and its value, or null and a child.
struct SparseNode {
  PyObject_VAR_HEAD
  uint32_t bitmap;
  PyObject* entries[1];
};
struct FullNode {
  PyObject_HEAD
  PyObject* children[32];
};

inline PyObject* root_of(PyObject* context) noexcept {
  return reinterpret_cast<Trie*>(reinterpret_cast<Context*>(context)->variables)->root;
}

}  // namespace layout

// The stack of `context`, or null. With kUnshared, also null if another context shares it.
template <bool kUnshared>
inline ContextStack* find_stack([[maybe_unused]] PyObject* context) noexcept {
#ifdef ACO_KNOWS_CONTEXT_LAYOUT
  if (!context || !context_trie.sparse_node_type) return nullptr;
  const auto usable = [](PyObject* object) { return !kUnshared || Py_REFCNT(object) == 1; };
  if (!usable(reinterpret_cast<layout::Context*>(context)->variables)) return nullptr;
  PyObject* node = layout::root_of(context);
  for (uint32_t hash = context_trie.hash; node && usable(node); hash >>= 5) {
    if (Py_TYPE(node) == context_trie.sparse_node_type) {
      const auto* sparse = reinterpret_cast<layout::SparseNode*>(node);
      const uint32_t bit = 1u << (hash & 31);
      if (!(sparse->bitmap & bit)) return nullptr;
      PyObject* const* entry = sparse->entries;
      for (uint32_t lower = sparse->bitmap & (bit - 1); lower; lower &= lower - 1) entry += 2;
      if (entry[0]) {
        if (kUnshared) context_trie.root_entry = entry - sparse->entries;
        const bool ours = entry[0] == context_trie.variable && usable(entry[1]) &&
                          Py_TYPE(entry[1]) == context_trie.stack_type;
        return ours ? reinterpret_cast<ContextStack*>(entry[1]) : nullptr;
      }
      node = entry[1];
    } else if (Py_TYPE(node) == context_trie.full_node_type) {
      node = reinterpret_cast<layout::FullNode*>(node)->children[hash & 31];
    } else {
      return nullptr;
    }
  }
#endif
  return nullptr;
}

// As find_stack<true>, but it looks only where that last found the stack, and only in the root.
[[gnu::always_inline]] inline ContextStack* find_stack_as_before(
    [[maybe_unused]] PyObject* context) noexcept {
#ifdef ACO_KNOWS_CONTEXT_LAYOUT
  if (rarely(!context)) return nullptr;
  PyObject* const trie = reinterpret_cast<layout::Context*>(context)->variables;
  PyObject* const root = layout::root_of(context);
  const Py_ssize_t index = context_trie.root_entry;
  if (rarely(Py_TYPE(root) != context_trie.sparse_node_type) || rarely(index >= Py_SIZE(root))) {
    return nullptr;
  }
  PyObject* const* entry = reinterpret_cast<layout::SparseNode*>(root)->entries + index;
  if (rarely(entry[0] != context_trie.variable) ||
      rarely((Py_REFCNT(trie) | Py_REFCNT(root) | Py_REFCNT(entry[1])) != 1) ||
      rarely(Py_TYPE(entry[1]) != context_trie.stack_type)) {
    return nullptr;
  }
  return reinterpret_cast<ContextStack*>(entry[1]);
#else
  return nullptr;
#endif
}

// The current context's stack, safe to change. Runs no Python code.
inline ContextStack* writable_stack(PyThreadState* thread) noexcept {
  ContextStack* stack = find_stack<true>(thread->context);
  return stack ? stack : copy_stack();
}

}  // namespace aco::python
