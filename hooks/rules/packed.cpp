// Quantised and prepacked layers. Their weights have layouts of their own, so the count is taken
// from the op's result.
#include <ATen/native/quantized/PackedParams.h>
#include <torch/custom_class.h>

#include <algorithm>
#include <map>

#include "common/mutex.h"
#include "hooks/rules/rule.h"

namespace flopwatch::detail {
namespace {

constexpr std::string_view kPackedLinearOps[] = {
    "quantized::linear",
    "quantized::linear_relu",
    "quantized::linear_dynamic",
    "quantized::linear_relu_dynamic",
    "quantized::linear_dynamic_fp16",
    "quantized::linear_relu_dynamic_fp16",
    "onednn::qlinear_pointwise",
    "mkl::_mkl_linear",
    "mkldnn::_linear_pointwise",
};

constexpr std::string_view kPackedConvolutionOps[] = {
    "quantized::conv1d",
    "quantized::conv1d_dynamic",
    "quantized::conv1d_relu",
    "quantized::conv2d",
    "quantized::conv2d_add",
    "quantized::conv2d_add_relu",
    "quantized::conv2d_dynamic",
    "quantized::conv2d_relu",
    "quantized::conv3d",
    "quantized::conv3d_dynamic",
    "quantized::conv3d_relu",
    "quantized::conv_transpose1d",
    "quantized::conv_transpose1d_dynamic",
    "quantized::conv_transpose2d",
    "quantized::conv_transpose2d_dynamic",
    "quantized::conv_transpose3d",
    "quantized::conv_transpose3d_dynamic",
    "onednn::qconv_pointwise",
    "onednn::qconv1d_pointwise",
    "onednn::qconv2d_pointwise",
    "onednn::qconv3d_pointwise",
};

Work packed_linear(Values inputs, Values outputs) {
  return {multiply_add_flops({inputs.at(0).toTensor().numel(), outputs.at(0).toTensor().size(-1)})};
}

struct Filters {
  int64_t elements = 0;
  bool is_transposed = false;
};

// Only unpacking tells the size of the weight. That copies it, so it is done once.
template <int Axes>
Filters unpacked_filters(const c10::IValue& value) {
  using Packed = ConvPackedParamsBase<Axes>;
  struct Known {
    Mutex mutex;
    std::map<c10::weak_intrusive_ptr<Packed>, Filters> filters ABSL_GUARDED_BY(mutex);
  };
  static Known& known = *new Known;  // Never destroyed: ops may run while the process exits.
  const c10::intrusive_ptr<Packed> packed = value.toCustomClass<Packed>();
  const c10::weak_intrusive_ptr<Packed> key(packed);
  {
    const Lock lock(known.mutex);
    if (const auto found = known.filters.find(key); found != known.filters.end())
      return found->second;
  }
  const Filters filters{std::get<0>(packed->unpack()).numel(), packed->transpose()};
  const Lock lock(known.mutex);
  std::erase_if(known.filters, [](const auto& entry) { return entry.first.expired(); });
  known.filters.emplace(key, filters);
  return filters;
}

Filters filters_among(Values inputs) {
  const bool has_three_axes = inputs.at(0).toTensor().dim() == 5;
  for (const c10::IValue& input : inputs) {
    if (input.isCustomClass())
      return has_three_axes ? unpacked_filters<3>(input) : unpacked_filters<2>(input);
  }
  return {inputs.at(3).toTensor().numel()};  // oneDNN's, after the input's scale and zero point.
}

Work packed_convolution(Values inputs, Values outputs) {
  const auto [elements, is_transposed] = filters_among(inputs);
  const at::Tensor& positioned = (is_transposed ? inputs : outputs).at(0).toTensor();
  return {multiply_add_flops({positioned.size(0), volume(positioned.sizes().slice(2)), elements}),
          Kind::convolution};
}

}  // namespace

const CustomRule* find_packed_rule(std::string_view op) {
  static const auto* const linear = new CustomRule(packed_linear);
  static const auto* const convolution = new CustomRule(packed_convolution);
  if (std::ranges::count(kPackedLinearOps, op) > 0) return linear;
  return std::ranges::count(kPackedConvolutionOps, op) > 0 ? convolution : nullptr;
}

}  // namespace flopwatch::detail
