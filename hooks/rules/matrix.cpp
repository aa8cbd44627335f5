// Matrix and vector products. Adding a bias is free.
#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <numeric>

#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

int64_t dense_numel(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.layout() == at::kStrided || tensor.is_mkldnn(), "an operand is sparse");
  return tensor.numel();
}

int64_t values_per_element(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat4_e2m1fn_x2 ? 2 : 1;
}

// A complex multiply-add is four real ones.
int64_t real_products_in(const at::Tensor& operand) { return operand.is_complex() ? 4 : 1; }

// In the type of the operands, which a bias or an accumulator need not have.
Work work_on(const at::Tensor& operand, int64_t flops) {
  return {times({flops, real_products_in(operand)}), Kind::matmul,
          c10::toRealValueType(operand.scalar_type())};
}

[[gnu::cold, gnu::noinline]] int64_t nested_flops(const at::Tensor& a, const at::Tensor& b) {
  if (!b.is_nested()) return multiply_add_flops({a.numel(), b.size(-1)});
  if (!a.is_nested()) return multiply_add_flops({a.size(-2), b.numel()});
  const auto left = component_sizes(a);
  const auto right = component_sizes(b);
  int64_t flops = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    flops += multiply_add_flops({volume(left[i]), right.at(i).back()});
  }
  return flops;
}

// Every element of `a` meets one row of `b`, whether or not there is a batch.
int64_t product_flops(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_nested() || b.is_nested()) return nested_flops(a, b);
  const int64_t columns = b.dim() == 1 ? 1 : b.size(-1);
  return dense_numel(b) == 0 ? 0
                             : multiply_add_flops({dense_numel(a), values_per_element(a), columns});
}

// m, k and n, after the batch if there is one.
Shape product_shape(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_nested() || b.is_nested() || a.dim() == 0 || b.dim() == 0) return kNoShape;
  const c10::IntArrayRef left = a.sizes();
  const int64_t inner = left.back() * values_per_element(a);
  const int64_t columns = b.dim() == 1 ? 1 : b.sizes().back();
  if (left.size() == 3) return {left[0], left[1], inner, columns};
  return {left.size() == 1 ? 1 : left[0], inner, columns, -1};
}

Products product(const OpCall& call) {
  return {matrix_product(call.tensor(0), call.tensor(1), nullptr)};
}

Products product_with_bias(const OpCall& call) {
  return {matrix_product(call.tensor(1), call.tensor(2), &call.tensor(0))};
}

Products outer_product(const OpCall& call) {
  const at::Tensor &a = call.tensor(1), &b = call.tensor(2);
  return {{work_on(a, multiply_add_flops({a.numel(), b.numel()})), {&b, &a}}};
}

// Only nested tensors stop here: their kernel pads them, which is no work of the model's.
Products nested_product(const OpCall& call) {
  return call.tensor(0).is_nested() || call.tensor(1).is_nested() ? product(call) : Products{};
}

Products product_list(const OpCall& call) {
  const auto left = call[0].toListRef();
  const auto right = call[1].toListRef();
  Products products;
  for (size_t i = 0; i < left.size(); ++i) {
    const at::Tensor &a = left[i].toTensor(), &b = right.at(i).toTensor();
    products.push_back(matrix_product(a, b, nullptr));
  }
  return products;
}

// `offs` cuts one axis into groups, and its last value says how much of that axis is in use.
Products grouped_product(const OpCall& call) {
  const at::Tensor &a = call.tensor(0), &b = call.tensor(1);
  const at::Tensor* offsets = call.find_tensor({"offs"});
  if (!offsets) return product(call);
  Shape shape = {a.size(-2), a.size(-1) * values_per_element(a), b.size(-1), -1};
  size_t cut = 1;
  if (b.dim() == 3) cut = 0;
  if (a.dim() == 3) cut = 2;
  const int64_t whole = shape[cut];
  const auto in_use = [whole](std::span<const Integers> ends) {
    return ends[0].empty() ? 0 : std::clamp<int64_t>(ends[0].back(), 0, whole);
  };
  return {{{multiply_add_flops({shape[(cut + 1) % 3], shape[(cut + 2) % 3]})},
           {&b, &a},
           shape,
           std::make_shared<Formula>(Formula{{{*offsets}}, in_use, std::nullopt, whole})}};
}

Products listed_rows(const OpCall& call) {
  const auto sum = [](std::span<const Integers> rows) {
    return std::reduce(rows[0].begin(), rows[0].end());
  };
  return {{.work = work_on(call.tensor({"like"}), call.integer({"flops_per_row"}, 0)),
           .factor = std::make_shared<Formula>(Formula{{{call.tensor({"rows"})}}, sum})}};
}

// Packed weights have a layout of their own, so the output width comes from elsewhere.
Products packed_product(const OpCall& call, int64_t columns) {
  return {{{multiply_add_flops({dense_numel(call.tensor(0)), columns})}, {&call.tensor(1)}}};
}

// Stored as (out, in), like a linear layer's weight.
Products linear(const OpCall& call) { return packed_product(call, call.tensor(1).size(0)); }

// The scales have the shape (groups, out, ...).
Products int4_linear(const OpCall& call) { return packed_product(call, call.tensor(3).size(1)); }

Products four_bit_linear(const OpCall& call) {
  return packed_product(call, call[2].toDimVector().front());
}

// The columns with outliers are multiplied in floating point, but they replace columns of zeros.
Products mixed_int8_linear(const OpCall& call) {
  const at::Tensor &rows = call.tensor({"CA"}), &weight = call.tensor({"CB"});
  return {{work_on(rows, multiply_add_flops({rows.numel(), weight.size(0)})), {&weight}}};
}

// Substitution takes n * n operations for each right-hand side.
Products substitution(const at::Tensor& triangle, const at::Tensor& sides) {
  const auto batch_of = [](const at::Tensor& tensor) {
    return tensor.sizes().slice(0, tensor.dim() - 2);
  };
  TORCH_CHECK(triangle.layout() == at::kStrided, "an operand is sparse");
  const int64_t batch = volume(at::infer_size_dimvector(batch_of(triangle), batch_of(sides)));
  const int64_t flops = times({batch, triangle.size(-1), sides.size(-2), sides.size(-1)});
  return {{work_on(triangle, flops), {&triangle, &sides}}};
}

// Three tensors, each lacking the axes in its `expand` list. The first two are contracted over the
// summed axes that the third lacks, and the result with the third over the rest.
Products trilinear(const OpCall& call) {
  const auto has = [&](size_t list, int64_t axis) {
    const auto axes = call[list].toDimVector();
    return std::ranges::find(axes, axis) != axes.end();
  };
  const auto rank = call.tensor(0).dim() + static_cast<int64_t>(call[3].toListRef().size());
  std::array<int64_t, 3> next_axis{};
  std::array<int64_t, 2> multiply_adds{1, 1};
  std::array<bool, 2> contracts{};
  for (int64_t axis = 0; axis < rank; ++axis) {
    std::array<int64_t, 3> size{1, 1, 1};
    for (size_t i = 0; i < 3; ++i) {
      if (!has(3 + i, axis)) size[i] = call.tensor(i).size(next_axis[i]++);
    }
    const int64_t pair = size[0] == 1 ? size[1] : size[0];
    const bool summed = has(6, axis);
    const bool summed_first = summed && has(5, axis);
    if (summed) contracts[summed_first ? 0 : 1] = true;
    multiply_adds[0] = times({multiply_adds[0], pair});
    if (!summed_first) multiply_adds[1] = times({multiply_adds[1], pair == 1 ? size[2] : pair});
  }
  const int64_t total =
      (contracts[0] ? multiply_adds[0] : 0) + (contracts[1] ? multiply_adds[1] : 0);
  return {{{multiply_add_flops({total})}, {&call.tensor(1)}}};
}

constexpr Rule kMatrixRules[] = {
    {"aten::dot", product},
    {"aten::vdot", product},
    {"aten::mv", product},
    {"aten::mm", product},
    {"aten::bmm", product},
    {"aten::_int_mm", product},
    {"aten::_scaled_mm", product},
    {"aten::_scaled_mm_v2", product},
    {"aten::matmul", nested_product, true},
    {"aten::addmv", product_with_bias},
    {"aten::addmv_", product_with_bias},
    {"aten::addmm", product_with_bias},
    {"aten::addmm_", product_with_bias},
    {"aten::_addmm_activation", product_with_bias},
    {"aten::_scaled_addmm", product_with_bias},
    {"aten::_scaled_addmm_", product_with_bias},
    {"aten::addbmm", product_with_bias},
    {"aten::addbmm_", product_with_bias},
    {"aten::baddbmm", product_with_bias},
    {"aten::baddbmm_", product_with_bias},
    {"aten::addr", outer_product},
    {"aten::addr_", outer_product},
    {"aten::_foreach_mm", product_list},
    {"aten::_grouped_mm", grouped_product},
    {"aten::_scaled_grouped_mm", grouped_product},
    {"aten::_scaled_grouped_mm_v2", grouped_product},
    {"aten::_trilinear", trilinear},
    {"aten::linalg_solve_triangular",
     [](const OpCall& call) { return substitution(call.tensor(0), call.tensor(1)); }},
    {"aten::triangular_solve",
     [](const OpCall& call) { return substitution(call.tensor(1), call.tensor(0)); }},
    {"aten::mkldnn_linear", linear},
    {"aten::_weight_int8pack_mm", linear},
    {"aten::_weight_int4pack_mm", int4_linear},
    {"aten::_weight_int4pack_mm_for_cpu", int4_linear},
    {"aten::_weight_int4pack_mm_with_scales_and_zeros", int4_linear},
    {"aten::_mixed_dtypes_linear",
     [](const OpCall& call) { return packed_product(call, call.tensor(2).numel()); }},
    {"aten::_dyn_quant_matmul_4bit",
     [](const OpCall& call) { return packed_product(call, call[4].toInt()); }},

    // bitsandbytes.
    {.op = "gemm_4bit", .count = four_bit_linear, .telltale = "shapeB"},
    {.op = "gemv_4bit", .count = four_bit_linear, .telltale = "shapeB"},
    {.op = "int8_linear_matmul", .count = linear, .telltale = "B"},
    {.op = "int8_scaled_mm", .count = linear, .telltale = "row_stats"},
    {.op = "int8_mixed_scaled_mm", .count = mixed_int8_linear, .telltale = "CB"},

    // No dispatcher op: the Python package reports calls of grouped libraries under this name.
    {"flopwatch::rows", listed_rows},
};

}  // namespace

[[gnu::hot]] Product matrix_product(const at::Tensor& a, const at::Tensor& b,
                                    const at::Tensor* bias) {
  Product product{work_on(a, product_flops(a, b)), {&b, &a}, product_shape(a, b)};
  // A bias vector tells the owner of a computed weight. A mask does not.
  if (bias && bias->dim() == 1) product.operands.push_back(bias);
  return product;
}

std::span<const Rule> matrix_rules() { return kMatrixRules; }

}  // namespace flopwatch::detail
