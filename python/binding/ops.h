#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds the functions for the user's rules, and for ops that do not reach our kernels.
void bind_ops(pybind11::module_& module);

}  // namespace flopwatch::python
