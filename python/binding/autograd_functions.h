#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds what flopwatch/_torch/functions.py needs to judge custom autograd Functions.
void bind_autograd_functions(pybind11::module_& module);

}  // namespace flopwatch::python
