#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds what follows a training loop: its activities, and the calls of a script that marks no
/// steps.
void bind_loop(pybind11::module_& module);

/// Under `flopwatch run`: whether the module that has last trained in training mode has left it.
bool is_trainee_in_eval();

}  // namespace flopwatch::python
