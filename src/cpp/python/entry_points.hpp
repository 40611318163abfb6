#pragma once

#include <pybind11/pybind11.h>

namespace aco::python {

// Adds trace, span and the other calls that record, and the callback for gc.callbacks.
void init_entry_points(pybind11::module_& module);

// Makes `function` what a compiler finds as the entry point's __call__, without changing what the
// interpreter calls. torch.compile cannot trace C, but inlines a __call__ that is Python.
void set_traceable_call(const pybind11::object& entry_point, const pybind11::object& function);

}  // namespace aco::python
