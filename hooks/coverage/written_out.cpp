#include "hooks/coverage/written_out.h"

namespace flopwatch::detail {
namespace {

// Null unless it is a tensor with plain sizes and strides.
const c10::TensorImpl* strided_tensor_in(const c10::IValue& value) {
  const bool is_strided = value.isTensor() && address_of(value.toTensor()).storage;
  return is_strided ? value.toTensor().unsafeGetTensorImpl() : nullptr;
}

// An axis that has only been expanded holds one value, like one of size 1.
bool varies_along(const c10::TensorImpl& tensor, size_t from_last) {
  const c10::IntArrayRef sizes = tensor.sizes_default();
  const size_t axis = sizes.size() - 1 - from_last;
  return from_last < sizes.size() && sizes[axis] > 1 && tensor.strides_default()[axis] != 0;
}

}  // namespace

WrittenOut::Part WrittenOut::part_of(std::string_view op) {
  if (op == "aten::mul") return Part::multiply;
  if (op == "aten::sum" || op == "aten::mean") return Part::sum;
  if (op == "aten::_softmax" || op == "aten::_safe_softmax") return Part::softmax;
  return op == "aten::mm" || op == "aten::bmm" || op == "aten::baddbmm" ? Part::product
                                                                        : Part::none;
}

bool WrittenOut::begin(Part part, Values inputs) {
  follows_softmax_ |= part == Part::softmax;
  if (part == Part::softmax || inputs.size() < 2) return false;
  // The factors of baddbmm follow a bias, and two numbers follow them.
  const size_t first = part == Part::product && inputs.size() > 4 ? 1 : 0;
  const c10::TensorImpl* a = strided_tensor_in(inputs[first]);
  const c10::TensorImpl* b = strided_tensor_in(inputs[first + 1]);
  if (part == Part::sum) return a && sums_terms(*a, inputs[1]);
  if (!a || !b) return false;
  return part == Part::multiply ? begin_multiply(*a, *b)
                                : ends_attention(a->sizes_default(), b->sizes_default());
}

bool WrittenOut::begin_multiply(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  std::vector<size_t> shared;
  bool has_rows = false;
  bool has_columns = false;
  for (size_t i = 0; std::cmp_less(i, std::max(a.dim_default(), b.dim_default())); ++i) {
    if (varies_along(a, i) && varies_along(b, i)) shared.push_back(i);
    has_rows |= varies_along(a, i) && !varies_along(b, i);
    has_columns |= varies_along(b, i) && !varies_along(a, i);
  }
  if (!has_rows || !has_columns || shared.empty()) return false;
  shared_axes_ = std::move(shared);
  return true;
}

void WrittenOut::end_multiply(Values outputs) {
  const c10::TensorImpl* result = outputs.empty() ? nullptr : strided_tensor_in(outputs[0]);
  if (!result || c10::isIntegralType(result->dtype().toScalarType(), /*includeBool=*/true)) return;
  // Under a dispatch mode, a second call of the op gives the same result.
  std::erase_if(terms_, [&](const Terms& each) {
    return each.storage.expired() ||
           each.storage._unsafe_get_target() == address_of(*result).storage;
  });
  Terms& terms = terms_.emplace_back(Terms{result->unsafe_storage().getWeakStorageImpl(), {}});
  const c10::IntArrayRef strides = result->strides_default();
  for (const size_t from_last : shared_axes_) {
    if (from_last < strides.size())
      terms.strides.push_back(strides[strides.size() - 1 - from_last]);
  }
}

// A sum over an axis that only one factor has could be taken before the multiply.
bool WrittenOut::sums_terms(const c10::TensorImpl& tensor, const c10::IValue& axes) {
  const auto terms = std::ranges::find(
      terms_, address_of(tensor).storage,
      [](const Terms& each) -> const void* { return each.storage._unsafe_get_target(); });
  if (terms == terms_.end() || !axes.isIntList()) return false;
  bool has_summed = false;
  for (const int64_t given : axes.toIntVector()) {
    const int64_t axis = given < 0 ? given + tensor.dim_default() : given;
    if (axis < 0 || axis >= tensor.dim_default() || tensor.sizes_default()[axis] == 1) continue;
    if (std::ranges::count(terms->strides, tensor.strides_default()[axis]) == 0) return false;
    has_summed = true;
  }
  if (has_summed) terms_.erase(terms);  // A mean calls a sum, and a mode calls each op again.
  return has_summed;
}

// A router's softmax also follows a product, but no matrix of that shape enters the next one.
bool WrittenOut::ends_attention(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (a.size() < 2 || b.size() < 2) return false;
  const auto sides = [](int64_t rows, int64_t columns) {
    return std::pair(std::min(rows, columns), std::max(rows, columns));
  };
  const auto scores = std::exchange(scores_, sides(a.rbegin()[1], b.back()));
  return std::exchange(follows_softmax_, false) &&
         (scores == sides(a.rbegin()[1], a.back()) || scores == sides(b.rbegin()[1], b.back()));
}

}  // namespace flopwatch::detail
