#include "python/stacks/interpreter.hpp"

#include "python/context_stack.hpp"

namespace aco::stacks {

#ifdef ACO_KNOWS_FRAME_LAYOUT

namespace {

std::atomic<uint32_t> freed_counts[1 << 12];
destructor free_code = nullptr;

std::atomic<uint32_t>& freed_count(Address code) noexcept {
  return freed_counts[(code >> 4 ^ code >> 16) % std::size(freed_counts)];
}

// Comparing a code object's fields would not tell it from its successor: a loop that compiles and
// frees code gets the same addresses for the names too. Python 3.11 has no watchers of code.
void count_and_free_code(PyObject* code) {
  ++freed_count(address_of(code));
  free_code(code);
}

template <typename Value>
Value value_at(Address address) noexcept {
  return field_at<Value>(reinterpret_cast<const void*>(address), 0);
}

// Whether the layout agrees with what the API says of the calling thread.
bool layout_holds(PyThreadState* thread) {
  if (value_at<PyThreadState*>(layout.first_thread) !=
          PyInterpreterState_ThreadHead(PyInterpreterState_Get()) ||
      value_at<PyThreadState*>(layout.gil_holder) != thread ||
      value_at<int>(layout.gil_locked) != 1 || thread->id != PyThreadState_GetID(thread)) {
    return false;
  }
  PyFrameObject* frame = PyEval_GetFrame();
  if (!frame) return true;
  const Address top = address_of(current_frame_of(thread));
  PyCodeObject* code = PyFrame_GetCode(frame);
  Py_DECREF(code);  // The frame keeps it.
  return untagged(value_at<Address>(top + layout.frame_code)) == address_of(code) &&
         value_at<const char*>(top + layout.frame_instruction) ==
             code->co_code_adaptive + PyFrame_GetLasti(frame);
}

}  // namespace

const char* learn_interpreter() {
  if (free_code) return nullptr;
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    return "stacks are read only in the main interpreter";
  }
  aco_describe_layout(PyInterpreterState_Get(), &layout);
  if (!python::context_trie.sparse_node_type || !layout_holds(PyThreadState_Get())) {
    return "this Python is not laid out like " PY_VERSION
           ", which aco was built for. Build aco from source with it.";
  }
  free_code = std::exchange(PyCode_Type.tp_dealloc, count_and_free_code);
  return nullptr;
}

uint32_t times_freed(Address code) noexcept { return freed_count(code); }

#else

const char* learn_interpreter() {
#ifdef Py_GIL_DISABLED
  return "stacks cannot be read in a free-threaded Python. Use a build with the GIL.";
#else
  return "stacks cannot be read in this build of Python " PY_VERSION
         ". Use a 64-bit release build of CPython 3.11 to 3.14.";
#endif
}

uint32_t times_freed(Address) noexcept { return 0; }

#endif

// It is one atomic load, and needs no GIL.
bool is_finalizing() noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing();
#else
  return _Py_IsFinalizing();
#endif
}

}  // namespace aco::stacks
