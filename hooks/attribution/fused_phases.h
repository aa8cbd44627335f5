// A fused loss saves memory by moving products between the phases of its custom Function. It may
// compute its logits again in backward, or its gradients in forward already. These tell which.
#pragma once

#include <span>

#include "hooks/tape/entries.h"

namespace flopwatch::detail {

/// A forward product of a node that several may share.
struct SharedProduct {
  uint64_t node;
  tape::Product product;  ///< Its weight may be gone, and serves only to tell it from others.
  ModuleId owner;
  Phase phase;
  uint64_t step;
  std::array<int, 3> matched_in = {kNoPass, kNoPass, kNoPass};  ///< By operand.
};
using ForwardOfNode = std::span<SharedProduct* const>;

/// Whether a product in the node's backward is one of its forward again, on the same tensors.
bool repeats_forward(const tape::Product& product, ForwardOfNode forward);

/// For a node whose backward ran no product: the products in its forward that were gradients. Only
/// a loss has any, and a loss is given at most one gradient for each row.
std::vector<SharedProduct*> gradients_among(ForwardOfNode forward, int64_t largest_gradient);

}  // namespace flopwatch::detail
