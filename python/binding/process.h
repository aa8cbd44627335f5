#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds what the `flopwatch` command needs: `doctor`, and a last word before a signal kills.
void bind_process(pybind11::module_& module);

}  // namespace flopwatch::python
