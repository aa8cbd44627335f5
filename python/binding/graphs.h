#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds what flopwatch._graphs needs to report compiled graphs, and to replay them.
void bind_graphs(pybind11::module_& module);

}  // namespace flopwatch::python
