#include "hooks/rules/attention_shape.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hooks/rules/masks.h"

namespace flopwatch::detail {
namespace {

Window window_of(const OpCall& call, const AttentionKernel& kernel) {
  if (call.masking() == Masking::dense) return {};
  Window window{call.integer({"window_size_left", "window_left"}, -1),
                call.integer({"window_size_right", "window_right"}, -1), kernel.aligns_last};
  if (const c10::IValue* sides = call.find({"window_size"}); sides && sides->isList()) {
    window.left = sides->toListRef().at(0).toInt();
    window.right = sides->toListRef().at(1).toInt();
  }
  if (call.integer({"is_causal", "causal"}, 0) != 0) window.right = 0;
  // The memory-efficient kernels: 1 is causal from the top left and 2 from the bottom right.
  if (const int64_t type = call.integer({"custom_mask_type"}, 0); type != 0) {
    window = {call.integer({"window_size"}, 0) - 1, 0, type == 2};
  }
  TORCH_CHECK(call.masking() != Masking::mask || call.integer({"attention_chunk"}, 0) == 0,
              "it attends in chunks");
  return window;
}

// The sequence lengths on one side of a batch.
struct Lengths {
  /// One length stands for the whole batch.
  int64_t at(size_t index) const { return each.at(each.size() == 1 ? 0 : index); }
  bool is_uniform() const {
    return exact && std::ranges::adjacent_find(each, std::not_equal_to{}) == each.end();
  }

  Integers each;
  bool exact = true;  ///< If false, only the sum of `each` is right.
};

// The queries or the keys of a call.
struct Side {
  Lengths lengths_from(std::span<const Integers> values) const {
    if (!source) return by_shapes.value();
    Integers each = values[*source];
    if (is_packed && !is_listed) {
      std::adjacent_difference(each.begin(), each.end(), each.begin());
      each.erase(each.begin());
    }
    TORCH_CHECK(std::ranges::none_of(each, [](int64_t length) { return length < 0; }),
                "a sequence has a negative length");
    return {std::move(each)};
  }

  bool is_packed = false;  ///< The sequences lie end to end, and a tensor has their starts.
  bool is_listed = false;  ///< A tensor says how much of each sequence is in use.
  std::optional<size_t> source = std::nullopt;
  std::optional<Lengths> by_shapes = std::nullopt;
};

Lengths packed_by_shapes(int64_t sequences, int64_t tokens, int64_t longest) {
  TORCH_CHECK(sequences > 0, "it has no sequences");
  if (tokens == sequences * longest) return {Integers(sequences, longest)};
  Lengths lengths{Integers(sequences), sequences == 1};
  lengths.each.front() = tokens;
  return lengths;
}

// Adds the tensor that has the side's lengths, if there is one, to `sources`.
Side side_of(const at::Tensor& tensor, const AttentionKernel& kernel, const at::Tensor* starts,
             const at::Tensor* used, int64_t longest, std::vector<Source>& sources) {
  Side side{.is_packed = starts && starts->numel() > 0 && !tensor.is_nested(),
            .is_listed = used != nullptr};
  if (side.is_listed || side.is_packed) {
    side.source = sources.size();
    sources.push_back({used ? *used : *starts});
    if (!used) side.by_shapes = packed_by_shapes(starts->numel() - 1, tensor.size(-3), longest);
  } else if (tensor.is_nested()) {
    side.by_shapes.emplace();
    for (const auto sizes : component_sizes(tensor)) side.by_shapes->each.push_back(sizes.at(1));
  } else {
    side.by_shapes = Lengths{{tensor.size(kernel.heads_first ? -2 : 1)}};
  }
  return side;
}

int64_t pairs_per_head(const Lengths& queries, const Lengths& keys, const Window& window) {
  int64_t total = 0;
  for (size_t i = 0; i < std::max(queries.each.size(), keys.each.size()); ++i)
    total += window.pairs(queries.at(i), keys.at(i));
  return total;
}

std::optional<int64_t> pairs_by_shapes(const Side& queries, const Side& keys,
                                       const Window& window) {
  if (!queries.by_shapes || !keys.by_shapes) return std::nullopt;
  const Lengths &left = *queries.by_shapes, &right = *keys.by_shapes;
  const bool sum_suffices = window.is_dense() && (left.is_uniform() || right.is_uniform());
  if (!(left.exact && right.exact) && !sum_suffices) return std::nullopt;
  return pairs_per_head(left, right, window);
}

// Times the batch, unless the lengths list every sequence.
int64_t heads_of(const at::Tensor& query, const AttentionKernel& kernel, const Side& queries,
                 const Side& keys) {
  if (query.is_nested()) return query.size(1);
  if (queries.is_packed) return query.size(-2);
  if (kernel.heads_first) return volume(query.sizes().slice(0, query.dim() - 2));
  return times({queries.source || keys.source ? 1 : query.size(0),
                volume(query.sizes().slice(2, query.dim() - 3))});
}

// Padding is no work of the model's. The default scale, 1 / sqrt(width), tells the true width.
int64_t unpadded_width(const OpCall& call, int64_t width) {
  const c10::IValue* scale = call.find({"scale", "softmax_scale", "sm_scale"});
  if (!scale || width % 8 != 0) return width;
  const double implied = 1 / (scale->toDouble() * scale->toDouble());
  const double whole = std::round(implied);
  const auto padded = static_cast<double>(width);
  const bool was_padded = whole > padded - 8 && whole < padded && std::abs(implied - whole) < 1e-4;
  return was_padded && whole > 1 ? static_cast<int64_t>(whole) : width;
}

void count_pairs_of_any_layout(const OpCall& call, const AttentionKernel& kernel,
                               const at::Tensor& query, const at::Tensor& key,
                               AttentionShape& shape) {
  std::vector<Source> sources;
  const Side queries = side_of(
      query, kernel, call.find_tensor({"cu_seqlens_q", "cum_seq_q", "cu_seq_q", "seqstart_q"}),
      call.find_tensor({"seqused_q", "sequed_q"}),
      call.integer({"max_seqlen_q", "max_seq_len_q", "max_q"}, 0), sources);
  Side keys = side_of(
      key, kernel, call.find_tensor({"cu_seqlens_k", "cum_seq_k", "cu_seq_k", "seqstart_k"}),
      call.find_tensor({"seqused_k", "seqused_k_", "sequed_k", "seqlen_k", "seqlen_kv"}),
      call.integer({"max_seqlen_k", "max_seq_len_k", "max_k"}, 0), sources);
  TORCH_CHECK(!call.find({"k_new"}) && !call.find({"leftpad_k", "leftpad_k_"}),
              "it uses a key-value cache");
  if (call.find({"block_table", "block_table_", "block_tables", "page_table"})) {
    TORCH_CHECK(keys.source, "the lengths of its paged keys are unknown");
    keys.by_shapes.reset();
  }

  const Window window = window_of(call, kernel);
  const std::optional<int64_t> by_shapes = pairs_by_shapes(queries, keys, window);
  shape.pairs = heads_of(query, kernel, queries, keys);
  if (sources.empty()) {
    shape.pairs = times({shape.pairs, by_shapes.value()});
    return;
  }
  const auto evaluate = [=](std::span<const Integers> values) {
    return pairs_per_head(queries.lengths_from(values), keys.lengths_from(values), window);
  };
  shape.factor = std::make_shared<Formula>(Formula{std::move(sources), evaluate, by_shapes});
}

void leave_out_masked_pairs(const OpCall& call, const AttentionKernel& kernel,
                            const at::Tensor& query, const at::Tensor& key, AttentionShape& shape) {
  const at::Tensor* mask = call.find_tensor({"attn_mask", "attn_bias", "bias"});
  if (!mask && !call.find({"kv_num_blocks"})) return;
  TORCH_CHECK(!shape.factor && !query.is_nested(), "it has both lengths and a mask");
  shape.is_masked = true;
  const int64_t axis = kernel.heads_first ? -2 : 1;
  KeptPairs kept =
      mask ? kept_by_tensor(*mask, query.size(axis), key.size(axis), window_of(call, kernel))
           : kept_by_tiles(call);
  shape.pairs = heads_of(query, kernel, {}, {}) / std::max<int64_t>(kept.heads, 1);
  const auto evaluate = [](std::span<const Integers> values) { return values[0].at(0); };
  shape.factor = std::make_shared<Formula>(Formula{{std::move(kept.source)}, evaluate});
}

}  // namespace

AttentionShape attention_shape(const OpCall& call, const AttentionKernel& kernel) {
  const at::Tensor& query = call.tensor({"query", "q"});
  const at::Tensor& key = call.tensor({"key", "k"});
  const at::Tensor& value = kernel.has_one_width ? query : call.tensor({"value", "v"});
  AttentionShape shape{0, query.size(-1), value.size(-1)};
  // The usual call, which need not search for a dozen arguments that it does not have.
  if (kernel.heads_first && query.dim() == 4 && !query.is_nested()) {
    shape.pairs = times(
        {query.size(0), query.size(1), window_of(call, kernel).pairs(query.size(2), key.size(2))});
    shape.sizes = {query.size(0) * query.size(1), query.size(2), key.size(2), shape.key_width};
  } else {
    count_pairs_of_any_layout(call, kernel, query, key, shape);
  }
  shape.is_masked = !window_of(call, kernel).is_dense();
  if (call.masking() == Masking::mask) leave_out_masked_pairs(call, kernel, query, key, shape);
  if (kernel.is_padded && shape.key_width == shape.value_width) {
    shape.key_width = shape.value_width = unpadded_width(call, shape.key_width);
  }
  // flash-attn 3 can add a second query, which meets the values, to the scores.
  if (!kernel.heads_first && call.find({"qv", "q_v"})) shape.key_width += shape.value_width;
  return shape;
}

}  // namespace flopwatch::detail
