// Compiled autograd runs a whole backward pass as one graph, in which no node is ever running. So
// each product is matched with the node that would have run it, by the tensor that its forward
// saved. One that matches none is taken for a compiled graph's, whose replay stands for it.
#pragma once

#include "hooks/dispatch/autograd_position.h"

namespace flopwatch::detail {

/// Notes the tensors of a forward product. For a gradient, it gives the node of its forward.
NodeName match_with_node(const Arithmetic& work, std::span<const at::Tensor* const> operands,
                         std::span<const at::Tensor* const> inputs);

}  // namespace flopwatch::detail
