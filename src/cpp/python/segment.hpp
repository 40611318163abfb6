#pragma once

#include <pybind11/pybind11.h>

namespace aco::python {

// Adds the class that reads a segment of a spool.
void bind_segment(pybind11::module_& module);

}  // namespace aco::python
