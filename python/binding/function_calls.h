// Calls of Python functions and Triton kernels that have a rule.
#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// For sys.monitoring, when a frame begins whose code may have a rule.
void begin_ruled_frame(PyFrameObject* frame);
/// When the running frame ends, whichever it is. `result` is null if it has raised.
void end_ruled_frame(pybind11::handle result);
/// The end of a frame goes unheard if another thread closes the last profiler meanwhile.
void forget_ended_frames();

void bind_function_calls(pybind11::module_& module);

}  // namespace flopwatch::python
