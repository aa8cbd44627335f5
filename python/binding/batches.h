// Reads tokens and samples from what models are called with.
#pragma once

#include <pybind11/pybind11.h>

namespace flopwatch::python {

bool are_batches_read();
/// After a call of a model, or of its first block.
void read_batch(pybind11::handle module, bool is_block, pybind11::handle args,
                pybind11::handle kwargs);

void bind_batches(pybind11::module_& module);

}  // namespace flopwatch::python
