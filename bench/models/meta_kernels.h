#pragma once

namespace flopwatch::models {

/// Lets the reference models run on meta tensors. PyTorch has these few shape functions in Python
/// only. Call it before other threads run ops.
void register_meta_kernels();

}  // namespace flopwatch::models
