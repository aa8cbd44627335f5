// Fused LSTM, GRU and plain RNN layers: every token meets every weight matrix once.
#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

Products layers(const at::Tensor& input, Values weights, int64_t passes) {
  int64_t elements = 0;
  for (const c10::IValue& weight : weights) {
    if (weight.toTensor().dim() == 2) elements += weight.toTensor().numel();  // Not a bias.
  }
  const int64_t tokens = volume(input.sizes().slice(0, input.dim() - 1));
  return {{{multiply_add_flops({tokens, elements, passes})}, {&weights.at(0).toTensor()}}};
}

// oneDNN runs one layer and direction in a call, with its two matrices side by side.
template <int64_t Passes>
Products onednn(const OpCall& call) {
  return layers(call.tensor(0), Values(&call[1], 2), Passes);
}

Products whole_stack(const OpCall& call, int64_t passes) {
  const c10::IValue* weights = call.find({"weight", "params"});
  TORCH_CHECK(weights, "it has no weights");
  return layers(call.tensor({"input"}), weights->toListRef(), passes);
}

Products recurrent_forward(const OpCall& call) { return whole_stack(call, 1); }

// The gradients of input and state are always computed, those of the weights on request.
Products recurrent_backward(const OpCall& call) {
  const c10::IValue* mask = call.find({"output_mask"});
  return whole_stack(call, !mask || mask->toListRef().at(3).toBool() ? 2 : 1);
}

constexpr Rule kRecurrentRules[] = {
    {"aten::mkldnn_rnn_layer", onednn<1>},   {"aten::mkldnn_rnn_layer_backward", onednn<2>},
    {"aten::_cudnn_rnn", recurrent_forward}, {"aten::_cudnn_rnn_backward", recurrent_backward},
    {"aten::miopen_rnn", recurrent_forward}, {"aten::miopen_rnn_backward", recurrent_backward},
    {"aten::_lstm_mps", recurrent_forward},  {"aten::lstm_mps_backward", recurrent_backward},
};

}  // namespace

std::span<const Rule> recurrent_rules() { return kRecurrentRules; }

}  // namespace flopwatch::detail
