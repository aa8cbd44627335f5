#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

void bind_compare(pybind11::module_& module);

}  // namespace flopwatch::python
