// Fused attention: scores = Q K', then output = softmax(scores) V.
#include "hooks/dispatch/autograd_position.h"
#include "hooks/rules/attention_shape.h"

namespace flopwatch::detail {
namespace {

constexpr AttentionKernel kSdpa{.heads_first = true, .aligns_last = false, .is_padded = false};
constexpr AttentionKernel kSdpaFlash{.heads_first = true, .aligns_last = true, .is_padded = true};
constexpr AttentionKernel kFlash{.heads_first = false, .aligns_last = true, .is_padded = true};
constexpr AttentionKernel kEfficient{
    .heads_first = false, .aligns_last = false, .is_padded = false};

template <const AttentionKernel& Kernel>
Products attention(const OpCall& call) {
  const AttentionShape shape = attention_shape(call, Kernel);
  return {
      {{multiply_add_flops({shape.pairs, shape.key_width + shape.value_width}), Kind::attention},
       {},
       shape.sizes,
       shape.factor,
       shape.is_masked}};
}

// SageAttention computes the scores in int8, and the output in float8 or half precision.
Products quantised_attention(const OpCall& call) {
  const AttentionShape shape =
      attention_shape(call, {.heads_first = call.integer({"tensor_layout"}, 1) == 1,
                             .aligns_last = false,
                             .is_padded = false,
                             .has_one_width = true});
  const auto half_in = [&](const at::Tensor& operand) {
    const int64_t flops = multiply_add_flops({shape.pairs, shape.key_width});
    return Product{
        {flops, Kind::attention, operand.scalar_type()}, {}, shape.sizes, nullptr, shape.is_masked};
  };
  return {half_in(call.tensor({"query", "q"})), half_in(call.tensor({"value", "v"}))};
}

// Which of query, key, value and bias need a gradient. Most kernels compute all and take no mask.
std::array<bool, 4> needed_gradients(const OpCall& call) {
  if (const auto needed = needed_by_attention_node()) return *needed;
  const bool query = call.tensor({"query", "q"}).requires_grad();
  const bool key = call.tensor({"key", "k"}).requires_grad();
  const bool value = call.tensor({"value", "v"}).requires_grad();
  const at::Tensor* bias = call.find_tensor({"attn_bias", "bias"});
  const std::array flags = {query, key, value, bias && bias->requires_grad()};
  // Compiled graphs and padding wrappers pass tensors that have lost that flag. So do Functions
  // that unpack their keys or get them from a peer, which shows in flags that their node lacks.
  const std::optional<int64_t> edges = gradients_of_custom_node();
  if ((!query && !key && !value) || (edges && edges != std::ranges::count(flags, true)))
    return {true, true, true, false};
  return flags;
}

// Only the products that autograd needs: not the scores that a fused kernel computes again.
template <const AttentionKernel& Kernel>
Products attention_backward(const OpCall& call) {
  const AttentionShape shape = attention_shape(call, Kernel);
  const auto [query, key, value, bias] = needed_gradients(call);
  const bool scores = query || key || bias;
  const int64_t width = ((int64_t{query} + int64_t{key}) * shape.key_width) +
                        ((int64_t{scores} + int64_t{value}) * shape.value_width);
  return {
      {{multiply_add_flops({shape.pairs, width}), Kind::attention}, {}, shape.sizes, shape.factor}};
}

Product projection(const at::Tensor& tokens, const at::Tensor& weight) {
  const int64_t rows = tokens.numel() / tokens.size(-1);
  return {{multiply_add_flops({rows, weight.numel()})},
          {&weight},
          {rows, weight.size(1), weight.size(0), -1}};
}

// The fused inference path of nn.MultiheadAttention. It takes queries and keys of one shape only.
Products self_attention_layer(const OpCall& call) {
  const at::Tensor& input = call.tensor(0);  // (batch, tokens, width)
  int64_t pairs = 0;
  if (input.is_nested()) {
    for (const auto sizes : component_sizes(input)) pairs += times({sizes.at(0), sizes.at(0)});
  } else {
    pairs = times({input.size(0), input.size(1), input.size(1)});
  }
  return {projection(input, call.tensor({"qkv_weight"})),
          {{multiply_add_flops({pairs, 2, input.size(-1)}), Kind::attention}},
          projection(input, call.tensor({"proj_weight"}))};
}

Products encoder_layer(const OpCall& call) {
  Products products = self_attention_layer(call);
  products.push_back(projection(call.tensor(0), call.tensor({"ffn_weight_1"})));
  products.push_back(projection(call.tensor(0), call.tensor({"ffn_weight_2"})));
  return products;
}

// Libraries build their ops into namespaces that vary, even with each build.
constexpr Rule in_any_namespace(std::string_view op, Products (*count)(const OpCall&),
                                std::string_view telltale = "causal") {
  return {.op = op, .count = count, .telltale = telltale};
}

constexpr Rule kAttentionRules[] = {
    {"aten::_scaled_dot_product_flash_attention_for_cpu", attention<kSdpa>},
    {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward<kSdpa>},
    {"aten::_scaled_dot_product_flash_attention", attention<kSdpaFlash>},
    {"aten::_scaled_dot_product_flash_attention_backward", attention_backward<kSdpaFlash>},
    {"aten::_scaled_dot_product_efficient_attention", attention<kSdpa>},
    {"aten::_scaled_dot_product_efficient_attention_backward", attention_backward<kSdpa>},
    {"aten::_scaled_dot_product_cudnn_attention", attention<kSdpa>},
    {"aten::_scaled_dot_product_cudnn_attention_backward", attention_backward<kSdpa>},
    {"aten::_scaled_dot_product_fused_attention_overrideable", attention<kSdpa>},
    {"aten::_scaled_dot_product_fused_attention_overrideable_backward", attention_backward<kSdpa>},
    {"aten::_scaled_dot_product_attention_math_for_mps", attention<kSdpa>},
    {"aten::_triton_scaled_dot_attention", attention<kSdpa>},
    {"aten::_cudnn_attention_forward", attention<kSdpa>},
    {"aten::_cudnn_attention_forward_no_dropout_inplace", attention<kSdpa>},
    {"aten::_cudnn_attention_backward", attention_backward<kSdpa>},
    {"aten::_flash_attention_forward", attention<kFlash>},
    {"aten::_flash_attention_forward_no_dropout_inplace", attention<kFlash>},
    {"aten::_flash_attention_backward", attention_backward<kFlash>},
    {"aten::_efficient_attention_forward", attention<kEfficient>},
    {"aten::_efficient_attention_backward", attention_backward<kEfficient>},
    {"aten::_native_multi_head_attention", self_attention_layer},
    {"aten::_triton_multi_head_attention", self_attention_layer},
    {"aten::_transformer_encoder_layer_fwd", encoder_layer},

    // flash-attn 2 and 3, their copies on the Hugging Face hub and in xformers, and torch's varlen.
    in_any_namespace("_flash_attn_forward", attention<kFlash>),
    in_any_namespace("_flash_attn_varlen_forward", attention<kFlash>),
    in_any_namespace("fwd", attention<kFlash>, "window_size_left"),
    in_any_namespace("varlen_fwd", attention<kFlash>, "window_size_left"),
    in_any_namespace("flash_fwd", attention<kFlash>),
    in_any_namespace("fmha_fwd", attention<kFlash>),
    in_any_namespace("cutlass_blackwell_fmha_fwd", attention<kFlash>),
    in_any_namespace("_varlen_attn", attention<kFlash>),
    in_any_namespace("_varlen_attn_out", attention<kFlash>),
    in_any_namespace("_flash_attn_backward", attention_backward<kFlash>),
    in_any_namespace("_flash_attn_varlen_backward", attention_backward<kFlash>),
    in_any_namespace("bwd", attention_backward<kFlash>, "window_size_left"),
    in_any_namespace("varlen_bwd", attention_backward<kFlash>, "window_size_left"),
    in_any_namespace("flash_bwd", attention_backward<kFlash>),
    in_any_namespace("fmha_bwd", attention_backward<kFlash>),
    in_any_namespace("cutlass_blackwell_fmha_bwd", attention_backward<kFlash>),
    in_any_namespace("_varlen_attn_backward", attention_backward<kFlash>),
    in_any_namespace("efficient_attention_forward_cutlass", attention<kEfficient>, "mask_type"),
    in_any_namespace("efficient_attention_backward_cutlass", attention_backward<kEfficient>,
                     "mask_type"),
    in_any_namespace("efficient_attention_forward_ck", attention<kEfficient>, "mask_type"),
    in_any_namespace("efficient_attention_backward_ck", attention_backward<kEfficient>,
                     "mask_type"),
    in_any_namespace("qk_int8_sv_", quantised_attention, "tensor_layout"),

    // Flex attention is no dispatcher op. The Python package reports its calls under these names.
    {"higher_order::flex_attention", attention<kSdpa>},
    {"higher_order::flex_attention_backward", attention_backward<kSdpa>},
};

}  // namespace

std::span<const Rule> attention_rules() { return kAttentionRules; }

}  // namespace flopwatch::detail
