#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

/// Adds the callbacks that report module calls: for sys.monitoring, and for global module hooks.
void bind_boundaries(pybind11::module_& module);

/// Counts a module's call in a compiled graph, for `module_calls`.
void note_call_in_graph();

/// Whether the calling thread is inside an attached module.
bool is_in_model_call();

/// Whether the user has registered a rule for this module's type.
bool has_rule(pybind11::handle module);

}  // namespace flopwatch::python
