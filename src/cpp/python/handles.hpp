#pragma once

// The objects that trace(), span() and begin() return. They are written against the C API because
// a pybind11 call alone costs several times what a whole span may.

#include <pybind11/pybind11.h>

#include <optional>

#include "python/streams.hpp"

namespace aco::python {

// Python's part, set once at import.
struct HandleHooks {
  // (function, is_step, name, items, stream, attributes) -> function
  PyObject* decorate = nullptr;
  PyObject* summarize = nullptr;  // (session, id, step_id) -> Summary
};
extern HandleHooks handle_hooks;

// The one scope that all calls return while aco is disabled.
extern PyObject* inert_scope;

void init_handles(pybind11::module_& module);

// `name` is borrowed and may be null. `items` may be kNull or kInvalidItems.
constexpr int64_t kInvalidItems = -1;
template <bool kIsStep>
PyObject* make_scope(PyObject* name, int64_t items);
// The handle of aco.begin, before its step has begun.
PyObject* make_step(PyObject* name, int64_t items);
// These two are for a handle that has not been entered yet. See AttributeList::add.
void set_stream(PyObject* handle, const GivenStream& stream);
bool add_attribute(PyObject* handle, PyObject* key, PyObject* value);
// With `age_ns`, it is a request that arrived that long ago and is served elsewhere, so it has no
// GPU time or stacks. False if a signal handler raised.
bool begin_step(PyObject* step, std::optional<int64_t> age_ns);

}  // namespace aco::python
