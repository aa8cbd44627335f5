// Samples the main thread's stack, for `sites`. A thread of flopwatch only keeps the time, and asks
// Python for a pending call. So the main thread reads its own stack, and needs no signal.
#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

void bind_sampler(pybind11::module_& module);

}  // namespace flopwatch::python
