#include "python/context_stack.hpp"

#include <string_view>

#include "python/types.hpp"

namespace py = pybind11;

namespace aco::python {

ContextTrie context_trie;

namespace {

void destroy_stack(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  release(reinterpret_cast<ContextStack*>(self)->top);
  PyObject_Free(self);
  Py_DECREF(type);
}

#ifdef ACO_KNOWS_CONTEXT_LAYOUT
// The type of the root of a trie with this many variables.
PyTypeObject* root_type(int variables, std::string_view expected_name) {
  const auto own = [](PyObject* object) {
    if (!object) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(object);
  };
  const py::object context = own(PyContext_New());
  const py::object run = context.attr("run");
  for (int count = 0; count < variables; ++count) {
    run(own(PyContextVar_New("", nullptr)).attr("set"), py::none());
  }
  PyTypeObject* type = Py_TYPE(layout::root_of(context.ptr()));
  return type->tp_name == expected_name ? type : nullptr;
}

void learn_layout() {
  const Py_hash_t hash = PyObject_Hash(context_trie.variable);
  context_trie.hash = static_cast<uint32_t>(hash) ^ static_cast<uint32_t>(hash >> 16 >> 16);
  PyTypeObject* sparse = root_type(1, "hamt_bitmap_node");
  if (sparse && sparse->tp_basicsize == offsetof(layout::SparseNode, entries)) {
    context_trie.sparse_node_type = sparse;
    context_trie.full_node_type = root_type(64, "hamt_array_node");
  }
}
#endif

}  // namespace

void init_context_stack() {
  PyType_Slot slots[] = {{Py_tp_dealloc, as_slot(destroy_stack)}, {}};
  context_trie.stack_type = reinterpret_cast<PyTypeObject*>(
      make_type("aco._native.ContextStack", sizeof(ContextStack), 0, slots).release().ptr());
  context_trie.variable = PyContextVar_New("aco", nullptr);
  if (!context_trie.variable) throw py::error_already_set();
#ifdef ACO_KNOWS_CONTEXT_LAYOUT
  learn_layout();
#endif
}

Node* peek_top() noexcept {
  PyObject* stack = nullptr;
  if (PyContextVar_Get(context_trie.variable, nullptr, &stack) != 0) PyErr_Clear();
  if (!stack) return nullptr;
  const bool ours = Py_TYPE(stack) == context_trie.stack_type;
  Node* top = ours ? reinterpret_cast<ContextStack*>(stack)->top : nullptr;
  Py_DECREF(stack);  // The context keeps it.
  return top;
}

ContextStack* copy_stack() noexcept {
  ContextStack* stack = PyObject_New(ContextStack, context_trie.stack_type);
  PyObject* token = nullptr;
  if (stack) {
    stack->top = retain(peek_top());
    // A collection here could run a finalizer that opens a span, in the middle of this one's entry.
    const bool collecting = PyGC_Disable();
    token = PyContextVar_Set(context_trie.variable, reinterpret_cast<PyObject*>(stack));
    if (collecting) PyGC_Enable();
    Py_DECREF(stack);
  }
  if (!token) {
    PyErr_Clear();
    return nullptr;
  }
  Py_DECREF(token);
  return stack;
}

}  // namespace aco::python
