#include "hooks/rules/masks.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <absl/hash/hash.h>

namespace flopwatch::detail {
namespace {

// Models mask a score with -inf, with the lowest number of its type, or with -10000.
constexpr double kLowestKept = -9000;
// A mask is read in pieces of about so many entries, to take little of the device's memory.
constexpr int64_t kEntriesAtOnce = 4'000'000;

at::Tensor count_entries(const at::Tensor& mask, int64_t queries, const Window& window) {
  const int64_t rows = mask.size(-2);
  const auto [lowest, highest] = window.diagonals(queries, mask.size(-1));
  const int64_t rows_at_once = std::max<int64_t>(1, kEntriesAtOnce * rows / (mask.numel() + 1));
  at::Tensor total = at::zeros({}, mask.options().dtype(at::kLong));
  for (int64_t row = 0; row < rows; row += rows_at_once) {
    at::Tensor kept = mask.slice(-2, row, row + rows_at_once);
    if (kept.scalar_type() != at::kBool) kept = kept > kLowestKept;
    if (!window.is_dense()) kept = kept.tril(highest + row).triu(lowest + row);
    total.add_(kept.sum());
  }
  return rows == queries ? total : total * queries;
}

struct Tiling {
  int64_t length;
  int64_t tile;

  // The last tile ends with the sequence.
  at::Tensor sizes_at(const at::Tensor& indices) const {
    return (length - (indices.to(at::kLong) * tile)).clamp(0, tile);
  }
};

// Each row of tiles lists its kept columns first, and `counts` says how many those are.
at::Tensor count_tiles(const at::Tensor& counts, const at::Tensor& columns, Tiling queries,
                       Tiling keys) {
  at::Tensor kept_keys = counts.to(at::kLong) * keys.tile;
  if (keys.length % keys.tile != 0) {
    const at::Tensor is_kept =
        at::arange(columns.size(-1), counts.options()) < counts.unsqueeze(-1);
    const at::Tensor has_last = (is_kept & (columns == keys.length / keys.tile)).any(-1);
    kept_keys = kept_keys - (has_last * (keys.tile - (keys.length % keys.tile)));
  }
  return (kept_keys * queries.sizes_at(at::arange(counts.size(-1), counts.options()))).sum();
}

}  // namespace

KeptPairs kept_by_tensor(const at::Tensor& mask, int64_t queries, int64_t keys,
                         const Window& window) {
  // An axis that is only expanded is read once.
  at::DimVector sizes(mask.sizes());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (mask.strides()[axis] == 0) sizes[axis] = std::min<int64_t>(sizes[axis], 1);
  }
  const int64_t heads = volume(c10::IntArrayRef(sizes).slice(0, sizes.size() - 2));
  const auto reduce = [=] {
    at::DimVector read = sizes;
    read.back() = keys;
    if (!window.is_dense()) read[read.size() - 2] = queries;
    return count_entries(mask.as_strided(sizes, mask.strides()).expand(read), queries, window);
  };
  const auto way = std::tuple(queries, keys, window.left, window.right, window.aligns_last);
  return {{mask, reduce, absl::Hash<decltype(way)>()(way)}, heads};
}

KeptPairs kept_by_tiles(const OpCall& call) {
  const Tiling queries{call.integer({"queries"}, 0), call.integer({"query_tile"}, 1)};
  const Tiling keys{call.integer({"keys"}, 0), call.integer({"key_tile"}, 1)};
  const at::Tensor& partial = call.tensor({"kv_num_blocks"});
  std::vector<std::pair<at::Tensor, at::Tensor>> lists = {{partial, call.tensor({"kv_indices"})}};
  if (const at::Tensor* full = call.find_tensor({"full_kv_num_blocks"}))
    lists.emplace_back(*full, call.tensor({"full_kv_indices"}));
  const auto reduce = [=] {
    at::Tensor total;
    for (const auto& [counts, columns] : lists) {
      const at::Tensor pairs = count_tiles(counts, columns, queries, keys);
      total = total.defined() ? total + pairs : pairs;
    }
    return total;
  };
  const auto way = std::tuple(queries.length, keys.length);
  Source source{partial, reduce, absl::Hash<decltype(way)>()(way)};
  if (call.find({"mask_of_graph"})) source.mask_of_graph = call.integer({"mask_of_graph"}, 0);
  return {std::move(source), volume(partial.sizes().slice(0, partial.dim() - 1))};
}

}  // namespace flopwatch::detail
