// ATen ops that may hold products but have no rule: their work depends on sparsity, or on a packed
// format that hides their shapes.
#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

constexpr Rule kWatchedOps[] = {
    {"aten::_cdist_forward"},
    {"aten::_cdist_backward"},
    {"aten::_compute_linear_combination"},
    {"aten::_cslt_sparse_mm"},
    {"aten::_sparse_addmm"},
    {"aten::_sparse_mm_reduce_impl"},
    {"aten::_sparse_mm_reduce_impl_backward"},
    {"aten::_sparse_semi_structured_addmm"},
    {"aten::_sparse_semi_structured_linear"},
    {"aten::_sparse_semi_structured_mm"},
    {"aten::_sparse_sparse_matmul"},
    {"aten::hspmm"},
    {"aten::sparse_sampled_addmm"},
    {"aten::sspaddmm"},
    {"aten::linear_backward"},
    {"aten::matmul_backward"},
    {"aten::mkldnn_linear_backward"},
    {"aten::mkldnn_linear_backward_input"},
    {"aten::mkldnn_linear_backward_weights"},
    {"aten::quantized_gru"},
    {"aten::quantized_lstm"},
};

}  // namespace

std::span<const Rule> watched_ops() { return kWatchedOps; }

}  // namespace flopwatch::detail
