// Reads the calling thread's Python stack. Everything here needs Python's lock.
#pragma once

#include <pybind11/pybind11.h>

#include "profiler/marking/chain.h"

namespace flopwatch::python {

/// With the frames of torch, flopwatch and Python's own library.
detail::Chain whole_stack();
/// Without them.
detail::Chain program_stack();

void bind_stack(pybind11::module_& module);

}  // namespace flopwatch::python
