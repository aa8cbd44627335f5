#include "profiler/totals/step_kind.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_join.h>

namespace flopwatch::detail {

std::vector<ModuleId> models_of_kind(const EndedStep& step, const StepTotals& totals) {
  const ModuleTree& tree = *step.own.counts.tree;
  std::vector<ModuleId> models;
  for (const auto& [id, total] : totals.modules.items()) {
    if (total.has_run && (tree[id].is_part || (tree[id].depth == 1 && !tree[id].is_region)))
      models.push_back(id);
  }
  if (models.size() < 2) return models;
  const auto narrow_to = [&](auto is_wanted) {
    const bool has_any = std::ranges::any_of(models, is_wanted);
    if (has_any) std::erase_if(models, std::not_fn(is_wanted));
    return has_any;
  };
  if (narrow_to([&](ModuleId id) { return std::ranges::count(step.updated, id) > 0; }))
    return models;
  absl::flat_hash_set<ModuleId> wrappers;
  for (const ModuleId id : models) {
    if (tree[id].is_part) wrappers.insert(tree.root_of(id));
  }
  narrow_to([&](ModuleId id) { return !wrappers.contains(id); });
  if (narrow_to([&](ModuleId id) { return totals.modules.find(id)->flops[kBackward] > 0; }))
    narrow_to([&](ModuleId id) { return tree[id].has_trained_weights; });
  return models;
}

std::optional<std::string> kind_of(std::span<const ModuleId> models, const ModuleTree& tree) {
  constexpr size_t kMostNames = 8;
  if (models.empty()) return std::nullopt;
  std::vector<std::string> names;
  for (const ModuleId id : models) names.push_back(tree.path(id));
  std::ranges::sort(names);
  if (names.size() > kMostNames) {
    names.resize(kMostNames);
    names.back() = "...";
  }
  return absl::StrJoin(names, "+");
}

}  // namespace flopwatch::detail
