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

enum class Repeat : uint8_t {
  no,
  if_loss,  ///< Only its sizes tell, and outside a loss a gradient may have the same.
  yes,
};

/// Whether a product in the node's backward is one of its forward again, on the same tensors.
Repeat repeats_forward(const tape::Product& product, ForwardOfNode forward);

/// Follows a backward that torch has traced, as it does for `cond` and `while_loop`. That may run
/// stretches of its forward again, on fresh tensors, and then their gradients.
class Reruns {
 public:
  /// If the product is one of `forward` again, the owner of that.
  std::optional<ModuleId> match_forward(const tape::Product& product, ForwardOfNode forward);
  /// If it reads an operand of such a product, its owner. Each operand serves one gradient.
  std::optional<ModuleId> match_gradient(const tape::Product& gradient);

 private:
  std::optional<size_t> last_;  ///< In the forward, if the last product was a rerun.
  std::vector<std::pair<tape::Product, ModuleId>> seen_;
};

/// A loss is given at most one gradient for each row.
bool is_loss(ForwardOfNode forward, int64_t largest_gradient);

struct EarlyGradient {
  SharedProduct* product;
  ModuleId owner;  ///< That of the product whose gradient it is.
};

/// For a loss whose backward ran no product: the products in its forward that were gradients.
std::vector<EarlyGradient> gradients_among(ForwardOfNode forward);

}  // namespace flopwatch::detail
