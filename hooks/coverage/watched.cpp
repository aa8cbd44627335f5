// ATen ops that may hold products but have no rule: their work depends on sparsity, or on a packed
// format that hides their shapes, or on the algorithm that a back end chooses.
#include <algorithm>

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

constexpr std::string_view kTransformsAndFactorisations[] = {
    "aten::_cholesky_solve_helper",
    "aten::_fft_c2c",
    "aten::_fft_c2r",
    "aten::_fft_r2c",
    "aten::_linalg_det",
    "aten::_linalg_eigh",
    "aten::_linalg_eigvals",
    "aten::_linalg_slogdet",
    "aten::_linalg_solve_ex",
    "aten::_linalg_svd",
    "aten::cholesky",
    "aten::cholesky_inverse",
    "aten::geqrf",
    "aten::linalg_cholesky_ex",
    "aten::linalg_eig",
    "aten::linalg_householder_product",
    "aten::linalg_inv_ex",
    "aten::linalg_ldl_factor_ex",
    "aten::linalg_ldl_solve",
    "aten::linalg_lstsq",
    "aten::linalg_lu",
    "aten::linalg_lu_factor_ex",
    "aten::linalg_lu_solve",
    "aten::linalg_qr",
    "aten::ormqr",
};

}  // namespace

std::span<const Rule> watched_ops() { return kWatchedOps; }

bool is_never_counted(std::string_view op) {
  return std::ranges::count(kTransformsAndFactorisations, op) > 0;
}

}  // namespace flopwatch::detail
