#include "hooks/coverage/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace flopwatch::detail {
namespace {

using Words = std::span<const std::string_view>;

// Wrappers and kernels whose names say nothing, or say "mm", but are known to hide no product.
constexpr std::string_view kHarmlessNames[] = {
    "CompiledFunction",                 // A replay counts it.
    "_OperationFuserAutogradFunction",  // TransformerEngine's norms. Its products have rules.
    "_DropTokens",
    "copy_to_kv_cache",
    "sub_mean_cuda",
    "int8_mm_dequant",
    "get_scheduler_metadata",
};

constexpr std::string_view kHarmlessWords[] = {
    // Casts.
    "amax", "cast", "dequant", "emulation", "float8", "mxfp8", "nvfp4", "quant", "scales",
    // Norms, activations, positions and losses.
    "dropout", "embedding", "focal", "gelu", "glu", "norm", "relu", "rope", "rotary", "silu",
    "softmax",
    // Moving tensors, within a device or between ranks.
    "alltoall", "checkpoint", "combine", "dispatch", "gather", "hook", "identity", "noop",
    "offload", "padding", "permute", "prepare", "rearrange", "redistribute", "reduce", "region",
    "replicate", "reshape", "scatter", "split", "thd", "transpose", "view",
    // Routing, detection and optimizers.
    "aux", "cumsum", "histogram", "indices", "iou", "nms", "optimizer", "roi", "router", "sort",
    "topk", "topology"};

constexpr std::string_view kWordsOfProducts[] = {
    "attention", "attn", "bottleneck", "conv", "delta",  "dense", "dot",  "expert", "ffn",
    "fft",       "fmha", "gemv",       "gru",  "linear", "lora",  "lstm", "mamba",  "marlin",
    "matmul",    "mlp",  "mm",         "proj", "qconv",  "rnn",   "scan", "sdpa",   "ssm"};

constexpr std::string_view kPreparationWords[] = {"prepack", "reorder", "unpack"};

constexpr std::string_view kHarmlessNamespaces[] = {
    // ATen, which is listed in full, and the ops that it is made of.
    "aten", "inductor_prims", "prim", "prims", "rngprims", "static_runtime", "torch",
    // Communication.
    "c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "device_mesh",
    "_dtensor", "fsdp",
    // Tracing, bookkeeping, and torchvision's decoders.
    "autograd", "coor", "debug_mode_ops", "debugprims", "export", "image", "_inductor_test",
    "mempool", "profiler", "streams"};

// PyTorch's own back ends, whose ops say what they do.
constexpr std::string_view kBackEndNamespaces[] = {// Kernels for dense tensors.
                                                   "inductor", "mkl", "mkldnn", "mkldnn_prepacked",
                                                   "_native", "_native_aot", "onednn", "prepacked",
                                                   // Those for other layouts and dtypes.
                                                   "quantized", "_quantized",
                                                   "quantized_decomposed", "sparse", "symm_mem"};

// "FusedRMSNormFn" and "fused_rms_norm_fn" both give "fused", "rms", "norm" and "fn".
std::vector<std::string> parts_of_name(std::string_view name) {
  name.remove_prefix(name.rfind(':') + 1);
  std::string spaced;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool is_before_lower = i + 1 < name.size() && absl::ascii_islower(name[i + 1]);
    const bool is_after_upper = i > 0 && absl::ascii_isupper(name[i - 1]);
    if (absl::ascii_isupper(name[i]) && (!is_after_upper || is_before_lower)) spaced += '_';
    spaced += absl::ascii_tolower(name[i]);
  }
  return absl::StrSplit(spaced, '_', absl::SkipEmpty());
}

// Capitals cut some words in pieces, as in "RoPE", "MatMul" and "AllToAll".
bool is_spelt_from(std::string_view word, std::span<const std::string> parts) {
  if (word.empty() || parts.empty() || !word.starts_with(parts.front())) return word.empty();
  return is_spelt_from(word.substr(parts.front().size()), parts.subspan(1));
}

bool has_any_of(Words words, std::span<const std::string> parts) {
  for (; !parts.empty(); parts = parts.subspan(1)) {
    const auto is_here = [&](std::string_view word) {
      return parts.front().starts_with(word) || parts.front().ends_with(word) ||
             is_spelt_from(word, parts);
    };
    if (std::ranges::any_of(words, is_here)) return true;
  }
  return false;
}

}  // namespace

bool names_a_product(std::string_view name) {
  return has_any_of(kWordsOfProducts, parts_of_name(name));
}

bool is_harmless(std::string_view name) {
  if (std::ranges::count(kHarmlessNames, name.substr(name.rfind(':') + 1)) > 0) return true;
  return has_any_of(kHarmlessWords, parts_of_name(name)) && !names_a_product(name);
}

bool may_hide_products(std::string_view op) {
  const std::string_view space = op.substr(0, op.find("::"));
  if (std::ranges::count(kHarmlessNamespaces, space) > 0) return false;
  return std::ranges::count(kBackEndNamespaces, space) == 0 ||
         (names_a_product(op) && !has_any_of(kPreparationWords, parts_of_name(op)));
}

}  // namespace flopwatch::detail
