// Convolutions. The whole weight is applied once at each position, padding included, and each
// gradient costs one forward.
#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

// A list of one value stands for all axes, and a missing list for `otherwise`.
int64_t along(const OpCall& call, std::string_view name, int64_t axis, int64_t otherwise) {
  const c10::IValue* list = call.find({name});
  if (!list) return otherwise;
  const auto values = list->toListRef();
  return values.at(values.size() == 1 ? 0 : axis).toInt();
}

// Batch times spatial size, for a tensor shaped ([batch,] channels, spatial...).
int64_t positions(const at::Tensor& tensor, const at::Tensor& weight) {
  const int64_t batch = tensor.dim() == weight.dim() ? tensor.size(0) : 1;
  return times({batch, volume(tensor.sizes().slice(tensor.dim() - weight.dim() + 2))});
}

Products applied(const OpCall& call, int64_t count) {
  const at::Tensor& weight = call.tensor({"weight"});
  Product product{{multiply_add_flops({count, weight.numel()}), Kind::convolution}, {&weight}};
  // As the matrix product that it amounts to.
  const int64_t filters = weight.size(0);
  product.shape = {count, filters == 0 ? 0 : weight.numel() / filters, filters, -1};
  if (const at::Tensor* bias = call.find_tensor({"bias"})) product.operands.push_back(bias);
  return {product};
}

// A transposed convolution applies the weight at each input position.
Products transposed(const OpCall& call) {
  return applied(call, positions(call.tensor(0), call.tensor(1)));
}

Products convolution(const OpCall& call) {
  if (call.integer({"transposed"}, 0) != 0) return transposed(call);
  const at::Tensor &input = call.tensor(0), &weight = call.tensor(1);
  const int64_t axes = weight.dim() - 2;
  int64_t outputs = input.dim() == weight.dim() ? input.size(0) : 1;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t padded = input.size(axis - axes) + (2 * along(call, "padding", axis, 0));
    const int64_t reach = (along(call, "dilation", axis, 1) * (weight.size(axis + 2) - 1)) + 1;
    const int64_t stride = along(call, "stride", axis, 1);
    TORCH_CHECK(stride > 0 && padded >= reach, "its kernel does not fit its input");
    outputs = times({outputs, ((padded - reach) / stride) + 1});
  }
  return applied(call, outputs);
}

Products gradients(const OpCall& call, const at::Tensor& positioned) {
  int64_t count = 2;
  if (const c10::IValue* mask = call.find({"output_mask"})) {
    const auto wanted = mask->toListRef();
    count = int64_t{wanted.at(0).toBool()} + int64_t{wanted.at(1).toBool()};
  }
  return applied(call, times({count, positions(positioned, call.tensor({"weight"}))}));
}

Products transposed_backward(const OpCall& call) {
  return gradients(call, call.tensor({"input", "self"}));
}

Products convolution_backward(const OpCall& call) {
  if (call.integer({"transposed"}, 0) != 0) return transposed_backward(call);
  return gradients(call, call.tensor({"grad_output"}));
}

// Input (time, batch, in) and weight (taps, in, out).
Products time_first(const OpCall& call) {
  const at::Tensor& input = call.tensor(0);
  const int64_t steps = input.size(0) + (2 * call[3].toInt()) - call.tensor(1).size(0) + 1;
  return applied(call, times({steps, input.size(1)}));
}

// The offsets have an entry for each position of the output. Sampling the input there is free.
Products deformable(const OpCall& call) {
  return applied(call, positions(call.tensor({"offset"}), call.tensor({"weight"})));
}

// One product serves the gradients of input, offsets and mask, and another that of the weight.
Products deformable_backward(const OpCall& call) {
  const auto trains = [&](std::string_view name) { return call.tensor({name}).requires_grad(); };
  const bool samples = trains("input") || trains("offset") || trains("mask");
  // A compiled graph passes tensors that have lost that flag.
  const int64_t count = samples == trains("weight") ? 2 : 1;
  return applied(call, times({count, positions(call.tensor({"offset"}), call.tensor({"weight"}))}));
}

constexpr Rule kConvolutionRules[] = {
    {"aten::convolution", convolution},
    {"aten::_convolution", convolution},
    {"aten::convolution_overrideable", convolution},
    {"aten::_conv_depthwise2d", convolution},
    {"aten::conv_depthwise3d", convolution},
    {"aten::cudnn_convolution", convolution},
    {"aten::cudnn_convolution_relu", convolution},
    {"aten::cudnn_convolution_add_relu", convolution},
    {"aten::miopen_convolution", convolution},
    {"aten::miopen_convolution_relu", convolution},
    {"aten::miopen_convolution_add_relu", convolution},
    {"aten::miopen_depthwise_convolution", convolution},
    {"aten::mkldnn_convolution", convolution},
    {"aten::_mps_convolution", convolution},
    {"aten::_nnpack_spatial_convolution", convolution},
    {"aten::_slow_conv2d_forward", convolution},
    {"aten::slow_conv3d_forward", convolution},
    {"aten::slow_conv_dilated2d", convolution},
    {"aten::slow_conv_dilated3d", convolution},
    {"aten::cudnn_convolution_transpose", transposed},
    {"aten::miopen_convolution_transpose", transposed},
    {"aten::_mps_convolution_transpose", transposed},
    {"aten::slow_conv_transpose2d", transposed},
    {"aten::slow_conv_transpose3d", transposed},
    {"aten::conv_tbc", time_first},
    {"aten::convolution_backward", convolution_backward},
    {"aten::convolution_backward_overrideable", convolution_backward},
    {"aten::_slow_conv2d_backward", convolution_backward},
    {"aten::mps_convolution_backward", convolution_backward},
    {"aten::mps_convolution_transpose_backward", transposed_backward},
    {.op = "deform_conv2d", .count = deformable, .telltale = "offset"},
    {.op = "_deform_conv2d_backward", .count = deformable_backward, .telltale = "offset"},
};

}  // namespace

std::span<const Rule> convolution_rules() { return kConvolutionRules; }

}  // namespace flopwatch::detail
