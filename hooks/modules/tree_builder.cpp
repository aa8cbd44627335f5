#include "hooks/modules/tree_builder.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

namespace flopwatch::detail {
namespace {

// Names made up in a loop must not fill the memory.
constexpr int kMaxRegions = 1024;

// Subclasses of the containers are known by their numbered children.
bool is_list(const ModuleSpec& spec) {
  const auto is_numbered = [](const ModuleSpec& child) {
    return std::ranges::all_of(child.name, absl::ascii_isdigit);
  };
  return spec.type == "Sequential" || std::ranges::all_of(spec.children, is_numbered);
}

}  // namespace

absl::flat_hash_map<ModuleId, ModuleId> ModuleKeys::ids_in(const ModuleKeys& other) const {
  absl::flat_hash_map<ModuleId, ModuleId> ids;
  by_address_.for_each([&](const void* address, const Known& known) {
    if (const auto id = other.find(address); id && known.life->is_alive()) ids[known.module] = *id;
  });
  return ids;
}

void ModuleKeys::forget_dead() {
  by_address_.erase_if([](const Known& known) { return !known.life->is_alive(); });
}

void ModuleKeys::forget_in(ModuleId root, const ModuleTree& tree) {
  by_address_.erase_if([&](const Known& known) { return tree.root_of(known.module) == root; });
}

TreeBuilder::TreeBuilder(Patterns patterns, bool time_all)
    : patterns_(std::move(patterns)), time_all_(time_all) {
  by_path_[tree_.path(kOutside)] = kOutside;
}

const SharedTree& TreeBuilder::tree() {
  if (!shared_tree_) shared_tree_ = std::make_shared<const ModuleTree>(tree_);
  return shared_tree_;
}

const std::shared_ptr<const ModuleKeys>& TreeBuilder::keys() {
  if (!shared_keys_) {
    keys_.settle();
    shared_keys_ = std::make_shared<const ModuleKeys>(keys_);
  }
  return shared_keys_;
}

TreeBuilder::Attached TreeBuilder::attach(const ModuleSpec& root, bool may_replace) {
  TORCH_CHECK_VALUE(!root.name.empty(), "flopwatch: a model needs a name that is not empty");
  Attached attached;
  if (const auto taken = by_path_.find(root.name); taken != by_path_.end()) {
    const ModuleNode& node = tree_[taken->second];
    TORCH_CHECK_VALUE((may_replace || node.is_retired) && node.depth == 1 && !node.is_region,
                      "flopwatch: the name \"", root.name,
                      "\" is taken; attach each model under a name of its own");
    attached.replaced = taken->second;
  }
  if (const auto known = find(root); known && known != attached.replaced)
    return {tree_.path(*known), {}};
  if (attached.replaced != kOutside) keys_.forget_in(attached.replaced, tree_);
  const Outline outline = add_module(kOutside, root, attached);
  lay_out(outline, patterns_, tree_);
  tree_.retime(time_all_, /*first=*/outline.id);
  shared_keys_.reset();
  return attached;
}

ModuleId TreeBuilder::add_node(ModuleId parent, ModuleNode node, bool may_replace) {
  shared_tree_.reset();
  const auto known = may_replace ? by_path_.find(node.names->path) : by_path_.end();
  ModuleId id = known == by_path_.end() ? kOutside : known->second;
  if (id != kOutside && tree_[id].parent == parent && !tree_[id].is_region) {
    by_path_.erase(known);
    std::tie(node.parent, node.depth) = std::pair(parent, tree_[id].depth);
    tree_.edit(id) = node;
  } else {
    const bool is_timed = node.is_region;
    id = tree_.add(parent, node, is_timed);
  }
  by_path_.try_emplace(tree_.path(id), id);
  return id;
}

Outline TreeBuilder::add_module(ModuleId parent, const ModuleSpec& spec, Attached& attached,
                                bool is_interpreted) {
  Outline outline{
      .type = spec.type, .is_composite = !spec.children.empty(), .is_list = is_list(spec)};
  if (find(spec)) return outline;  // Reachable by two paths: the first one counts.
  const bool is_callable = spec.type != "ModuleList" && spec.type != "ModuleDict";
  const std::string path =
      parent == kOutside ? spec.name : absl::StrCat(tree_.path(parent), ".", spec.name);
  outline.id = add_node(parent,
                        {.has_boundaries = spec.has_boundaries,
                         .is_callable = is_callable,
                         .is_interpreted = is_interpreted,
                         .is_container = !is_callable || spec.type == "Sequential",
                         .names = tree_.keep({path, spec.type})},
                        attached.replaced != kOutside);
  for (const ModuleKey& key : spec.keys) keys_.add(key, outline.id);
  if (spec.handle) attached.added.push_back({outline.id, spec.handle, spec.keys.front().life});
  for (const ModuleSpec& child : spec.children)
    outline.children.push_back(add_module(outline.id, child, attached, spec.script.has_value()));
  return outline;
}

std::optional<ModuleId> TreeBuilder::find(const ModuleSpec& spec) const {
  return spec.keys.empty() ? std::nullopt : keys_.find(spec.keys.front().address);
}

std::optional<ModuleId> TreeBuilder::region(ModuleId parent, std::string_view name) {
  std::string path = parent == kOutside ? "" : tree_.path(parent) + ".";
  path += name;
  if (const auto found = by_path_.find(path); found != by_path_.end()) {
    return tree_[found->second].is_region ? std::optional(found->second) : std::nullopt;
  }
  if (name.empty() || regions_ == kMaxRegions) return std::nullopt;
  ++regions_;
  return add_node(parent,
                  {.has_boundaries = true,
                   .is_region = true,
                   .is_optimizer = name == "optimizer" || tree_[parent].is_optimizer,
                   .names = tree_.keep({std::move(path), "scope"})},
                  false);
}

// Beside parts, every other child with weights is one too. The weights are not known before now.
void TreeBuilder::add_parts_without_blocks(ModuleId first) {
  absl::flat_hash_set<ModuleId> wrappers;
  for (const ModuleId part : tree_.parts()) wrappers.insert(tree_[part].parent);
  bool has_added = false;
  for (ModuleId id = first; id < tree_.size() && !wrappers.empty(); ++id) {
    ModuleNode& node = tree_.edit(id);
    if (node.is_part || node.is_block || !node.is_callable || node.parameters == 0 ||
        !wrappers.contains(node.parent))
      continue;
    node.is_part = has_added = true;
  }
  if (has_added) tree_.retime(time_all_, first);
}

void TreeBuilder::apply(const WeightSurvey& survey) {
  for (ModuleId id = survey.first; id < tree_.size(); ++id) {
    ModuleNode& node = tree_.edit(id);
    const ModuleNode& above = tree_[node.parent];
    const WeightSurvey::Module* found = survey.modules.find(id);
    const bool is_placed = found && found->dtype != kNoDtype;
    node.dtype = is_placed ? found->dtype : above.dtype;
    node.gpu = is_placed ? found->gpu : above.gpu;
    node.has_frozen_weights = found && found->has_frozen_weights;
    node.has_trained_weights = found && found->has_trained_weights;
    node.is_retired = node.is_region ? above.is_retired : !found;
    if (found && !found->has_died) node.parameters = found->parameters;  // Else it keeps the last.
  }
  tree_.relist(survey.first);
  if (patterns_.parts.empty()) add_parts_without_blocks(survey.first);
  if (survey.first == 1) keys_.forget_dead();
  shared_tree_.reset();
  shared_keys_.reset();
}

}  // namespace flopwatch::detail
