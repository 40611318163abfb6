#pragma once

#include <pybind11/pybind11.h>

namespace aco::python {

// Adds StackWriter, through which `aco record` stores the stacks that it reads from outside.
void bind_stacks(pybind11::module_& module);

}  // namespace aco::python
