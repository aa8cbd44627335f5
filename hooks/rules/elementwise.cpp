// The opt-in estimate for norms, activations, softmax, dropout and gates: a fixed number of
// operations for each element. Any function, such as exp or tanh, is one operation.
#include <ATen/ExpandUtils.h>

#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

// Per element of the first argument.
template <int64_t Operations>
Products each(const OpCall& call) {
  const int64_t elements = call[0].isTensor() ? call.tensor(0).numel() : call.tensor(1).numel();
  return {{{times({Operations, elements}), Kind::elementwise}}};
}

// Per element of the first two arguments, broadcast together.
template <int64_t Operations>
Products each_pair(const OpCall& call) {
  if (!call[1].isTensor() || call.tensor(0).is_nested()) return each<Operations>(call);
  const auto sizes = at::infer_size_dimvector(call.tensor(0).sizes(), call.tensor(1).sizes());
  return {{{times({Operations, volume(sizes)}), Kind::elementwise}}};
}

constexpr Rule kElementwiseRules[] = {
    {"aten::native_layer_norm", each<7>},
    {"aten::native_layer_norm_backward", each<14>},
    {"aten::native_group_norm", each<7>},
    {"aten::native_group_norm_backward", each<14>},
    {"aten::native_batch_norm", each<7>},
    {"aten::native_batch_norm_backward", each<14>},
    {"aten::_native_batch_norm_legit", each<7>},
    {"aten::cudnn_batch_norm", each<7>},
    {"aten::cudnn_batch_norm_backward", each<14>},
    {"aten::_fused_rms_norm", each<4>},
    {"aten::_fused_rms_norm_backward", each<8>},

    {"aten::relu", each<1>},
    {"aten::relu_", each<1>},
    {"aten::threshold_backward", each<1>},
    {"aten::leaky_relu", each<2>},
    {"aten::leaky_relu_", each<2>},
    {"aten::leaky_relu_backward", each<2>},
    {"aten::tanh", each<1>},
    {"aten::tanh_", each<1>},
    {"aten::tanh_backward", each<3>},
    {"aten::sigmoid", each<3>},
    {"aten::sigmoid_", each<3>},
    {"aten::sigmoid_backward", each<3>},
    {"aten::silu", each<4>},
    {"aten::silu_", each<4>},
    {"aten::silu_backward", each<8>},
    {"aten::gelu", each<8>},
    {"aten::gelu_", each<8>},
    {"aten::gelu_backward", each<16>},
    {"aten::glu", each<2>},
    {"aten::glu_backward", each<8>},

    {"aten::_softmax", each<5>},
    {"aten::_softmax_backward_data", each<4>},
    {"aten::_log_softmax", each<5>},
    {"aten::_log_softmax_backward_data", each<4>},
    {"aten::native_dropout", each<2>},
    {"aten::native_dropout_backward", each<2>},

    // Gates and residuals, and the parts of hand-written norms and of dropout on a CPU.
    {"aten::add", each_pair<1>},
    {"aten::add_", each_pair<1>},
    {"aten::sub", each_pair<1>},
    {"aten::mul", each_pair<1>},
    {"aten::mul_", each_pair<1>},
    {"aten::div", each_pair<1>},
    {"aten::div_", each_pair<1>},
    {"aten::addcmul", each_pair<2>},
    {"aten::pow", each<1>},
    {"aten::rsqrt", each<1>},
    {"aten::mean", each<1>},
};

}  // namespace

std::span<const Rule> elementwise_rules() { return kElementwiseRules; }

}  // namespace flopwatch::detail
