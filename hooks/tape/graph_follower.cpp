#include "hooks/tape/graph_follower.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <cstring>

namespace flopwatch::detail {

[[gnu::hot]] Showing showing_of(const Arithmetic& work) {
  constexpr std::string_view kAten = "aten::";
  if (work.kind == Kind::elementwise || work.is_masked_out) return Showing::elementwise;
  if (work.open || work.shape[2] < 0 || std::strncmp(work.op, kAten.data(), kAten.size()) != 0)
    return Showing::opaque;
  // Inductor makes kernels of its own for an outer product and for a dot product.
  const size_t m = work.shape[3] < 0 ? 0 : 1;
  const bool is_fused = work.shape[m + 1] == 1 || (work.shape[m] == 1 && work.shape[m + 2] == 1);
  return is_fused ? Showing::elementwise : Showing::dispatched;
}

[[gnu::hot]] ModuleId owner_in_graph(const ModuleTree& tree, ModuleId module,
                                     ModuleId graph_owner) {
  ModuleId id = tree[module].timed;
  while (id > graph_owner && !is_timed_in_graphs(tree[id])) id = tree[tree[id].parent].timed;
  return std::max(id, graph_owner);
}

// The volume stays the same where a compiler transposes a product or folds its batch.
[[gnu::hot]] void Trail::add(ModuleId owner, const Shape& shape) {
  if (std::exchange(owner_, owner) != owner || turns_ == 0) ++turns_;
  uint64_t volume = 1;
  for (const int64_t size : shape) volume *= size < 0 ? 1 : static_cast<uint64_t>(size);
  sum_ += absl::HashOf(turns_, owner, volume);
}

[[gnu::hot]] bool GraphFollower::before_product(const Arithmetic& work, const Weight* weight,
                                                const ModuleTree& tree) {
  if (has_given_up_ || showing_of(work) != Showing::dispatched) return false;
  const ModuleId before = owner_;
  const auto is_owner = [&](ModuleId module) {
    return owner_in_graph(tree, module, owners_->of_graph) == owner_;
  };
  const bool is_expected = seen_ < order_->size();
  if (is_expected) owner_ = owners_->by_place.at((*order_)[seen_++]);
  // Blocks have products of the same sizes, so only a weight shows that two have changed places.
  if (!is_expected ||
      (weight && weight->is_parameter && std::ranges::none_of(weight->owners, is_owner))) {
    give_up();
  } else {
    trail_.add(owner_, work.shape);
  }
  return owner_ != before;
}

[[gnu::hot]] void GraphFollower::after_product() {
  if (has_given_up_ || seen_ < order_->size()) return;
  owner_ = owners_->of_graph;
  whole_trail_.store(trail_.value(), std::memory_order_relaxed);
}

void GraphFollower::give_up() {
  has_given_up_ = true;
  owner_ = owners_->of_graph;
  whole_trail_.store(Trail::kNone, std::memory_order_relaxed);
}

}  // namespace flopwatch::detail
