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
    "matmul",    "mlp",  "mm",         "proj", "rnn",    "scan",  "sdpa", "ssm"};

// "FusedRMSNormFn" and "fused_rms_norm_fn" both give "fused", "rms", "norm" and "fn".
std::vector<std::string> parts_of_name(std::string_view name) {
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

bool is_harmless(std::string_view name) {
  name.remove_prefix(name.rfind(':') + 1);
  if (std::ranges::count(kHarmlessNames, name) > 0) return true;
  const std::vector<std::string> parts = parts_of_name(name);
  return has_any_of(kHarmlessWords, parts) && !has_any_of(kWordsOfProducts, parts);
}

}  // namespace flopwatch::detail
