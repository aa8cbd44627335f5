#include "hooks/rules/table.h"

#include <algorithm>
#include <unordered_map>

namespace flopwatch::detail {
namespace {

using Index = std::unordered_map<std::string_view, const Rule*>;

// Never destroyed: ops may run while the process exits.
const Index& index_of(std::initializer_list<std::span<const Rule>> families) {
  auto* index = new Index;
  for (const auto family : families) {
    for (const Rule& rule : family) index->emplace(rule.op, &rule);
  }
  return *index;
}

const Rule* find_in(const Index& index, std::string_view op) {
  const auto found = index.find(op);
  return found == index.end() ? nullptr : found->second;
}

std::string_view base_name_of(std::string_view op) { return op.substr(op.rfind(':') + 1); }

// SageAttention has an op for each accumulator and each fusion, and one rule serves them all.
std::string_view family_of(std::string_view name) {
  constexpr std::string_view kSage = "qk_int8_sv_";
  return name.starts_with(kSage) ? kSage : name;
}

// PyTorch's own ops for communication, tracing and bookkeeping, torchvision's
// decoders, and ATen, which is listed in full.
constexpr std::string_view kHarmlessNamespaces[] = {"aten",
                                                    "autograd",
                                                    "c10d",
                                                    "c10d_functional",
                                                    "coor",
                                                    "_c10d_functional",
                                                    "_c10d_functional_autograd",
                                                    "debug_mode_ops",
                                                    "debugprims",
                                                    "device_mesh",
                                                    "_dtensor",
                                                    "export",
                                                    "fsdp",
                                                    "image",
                                                    "inductor_prims",
                                                    "mempool",
                                                    "_inductor_test",
                                                    "prim",
                                                    "prims",
                                                    "profiler",
                                                    "rngprims",
                                                    "static_runtime",
                                                    "streams",
                                                    "torch"};

// PyTorch's own back ends, whose ops say what they do.
constexpr std::string_view kBackEndNamespaces[] = {"inductor",
                                                   "mkl",
                                                   "mkldnn",
                                                   "mkldnn_prepacked",
                                                   "_native",
                                                   "_native_aot",
                                                   "onednn",
                                                   "prepacked",
                                                   "quantized",
                                                   "_quantized",
                                                   "quantized_decomposed",
                                                   "sparse",
                                                   "symm_mem"};
constexpr std::string_view kProductWords[] = {"conv",   "gru", "linear", "lstm",
                                              "matmul", "mm",  "rnn"};
constexpr std::string_view kPreparationWords[] = {"prepack", "reorder", "unpack"};

}  // namespace

const Rule* find_rule(std::string_view op) {
  static const Index& index = index_of(
      {matrix_rules(), convolution_rules(), attention_rules(), recurrent_rules(), watched_ops()});
  const Rule* rule = find_in(index, op);
  return rule || op.starts_with("aten::") ? rule : find_in(index, family_of(base_name_of(op)));
}

bool fits(const Rule& rule, const c10::FunctionSchema& schema) {
  return rule.telltale.empty() ||
         std::ranges::any_of(schema.arguments(), [&](const c10::Argument& argument) {
           return argument.name().ends_with(rule.telltale);
         });
}

const Rule* find_elementwise_rule(std::string_view op) {
  static const Index& index = index_of({elementwise_rules()});
  return find_in(index, op);
}

bool may_hide_products(std::string_view op) {
  const size_t separator = op.find("::");
  const std::string_view space = op.substr(0, separator);
  const auto is_space = [&](std::string_view other) { return other == space; };
  const auto is_in_name = [&](std::string_view word) {
    return op.find(word, separator) != std::string_view::npos;
  };
  if (std::ranges::any_of(kHarmlessNamespaces, is_space)) return false;
  if (std::ranges::none_of(kBackEndNamespaces, is_space)) return true;
  return std::ranges::any_of(kProductWords, is_in_name) &&
         std::ranges::none_of(kPreparationWords, is_in_name);
}

}  // namespace flopwatch::detail
