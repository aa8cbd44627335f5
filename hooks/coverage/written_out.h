// Recognises, in one thread's ops, what a model has written out where torch has one op for it:
//
//   (a[:, None, :] * b[None, :, :]).sum(-1)    a matrix product, which no rule sees
//   (q @ k.T + mask).softmax(-1) @ v           attention, whose mask no rule sees
#pragma once

#include "flopwatch/work.h"
#include "hooks/modules/weight_map.h"

namespace flopwatch::detail {

class WrittenOut {
 public:
  enum class Part : uint8_t { none, multiply, sum, product, softmax };
  static Part part_of(std::string_view op);

  /// True for a sum that ends a product, for a product that ends attention, and for a multiply that
  /// may begin a product. `end_multiply` must follow that.
  bool begin(Part part, Values inputs);
  void end_multiply(Values outputs);

 private:
  /// The result of a multiply in which each factor is broadcast along an axis of the other.
  struct Terms {
    WeakStorage storage;
    std::vector<int64_t> strides;  ///< Of the axes that both have. Unlike an axis, views keep it.
  };

  bool begin_multiply(const c10::TensorImpl& a, const c10::TensorImpl& b);
  bool sums_terms(const c10::TensorImpl& tensor, const c10::IValue& axes);
  bool ends_attention(c10::IntArrayRef a, c10::IntArrayRef b);

  std::vector<size_t> shared_axes_;  ///< Of the running multiply, counted from the last.
  std::vector<Terms> terms_;
  std::pair<int64_t, int64_t> scores_;  ///< The last product's rows and columns, the fewer first.
  bool follows_softmax_ = false;
};

}  // namespace flopwatch::detail
