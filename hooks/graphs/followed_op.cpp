#include "hooks/graphs/followed_op.h"

namespace flopwatch::detail {

[[gnu::hot]] FollowedOp::FollowedOp(const char* op, absl::FunctionRef<Products()> count) noexcept {
  Products products;
  try {
    products = count();
    if (products.empty()) return;
  } catch (...) {
    inside_.emplace();  // The replay lists the op as uncounted.
    return;
  }
  inside_.emplace();
  recorder::write([&](recorder::Pen& pen) {
    for (const Product& product : products) {
      Arithmetic work = arithmetic_of(product.work, op);
      work.shape = product.shape;
      absl::InlinedVector<Address, 3> addresses;
      for (const at::Tensor* operand : product.operands) addresses.push_back(address_of(*operand));
      recorder::follow_product(pen, work, pen.track.weights.find(addresses));
    }
  });
}

[[gnu::hot]] FollowedOp::~FollowedOp() {
  if (inside_)
    recorder::write([](recorder::Pen& pen) { pen.track.segmenter.after_product(pen.at); });
}

}  // namespace flopwatch::detail
