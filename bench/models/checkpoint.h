#pragma once

#include <torch/types.h>

#include <functional>
#include <vector>

namespace flopwatch::models {

using Tensors = std::vector<torch::Tensor>;

/// Runs `body` without keeping its activations, and again in backward. LibTorch has no such
/// function. `body` must draw no random numbers, and at least one input must need a gradient.
torch::Tensor checkpoint(const std::function<torch::Tensor(const Tensors&)>& body,
                         const Tensors& inputs);

}  // namespace flopwatch::models
