#include "hooks/modules/module_tree.h"

namespace flopwatch::detail {

ModuleTree::ModuleTree() { nodes_.push_back({.names = keep({"(other)", ""})}); }

ModuleId ModuleTree::add(ModuleId parent, ModuleNode node, bool is_timed) {
  const ModuleId id = size();
  const ModuleNode& above = nodes_[parent];
  node.parent = parent;
  node.depth = above.depth + 1;
  node.timed = is_timed || parent == kOutside ? id : above.timed;
  std::tie(node.dtype, node.gpu) = std::pair(above.dtype, above.gpu);
  if (parent == kOutside) roots_.push_back(id);
  if (parent == kOutside && node.is_optimizer) optimizer_ = id;
  nodes_.push_back(node);
  ++version_;
  return id;
}

void ModuleTree::retime(bool time_all, ModuleId first) {
  for (ModuleId id = first; id < size(); ++id) {
    ModuleNode& node = nodes_[id];
    const bool is_timed = time_all || node.is_block || node.is_part || node.is_region;
    node.timed = is_timed || node.parent == kOutside ? id : nodes_[node.parent].timed;
  }
  ++version_;
  relist(first);
}

void ModuleTree::relist(ModuleId first) {
  for (std::vector<ModuleId>* list : {&roots_, &parts_, &blocks_}) {
    while (!list->empty() && list->back() >= first) list->pop_back();
  }
  for (ModuleId id = first; id < size(); ++id) {
    ModuleNode& node = nodes_[id];
    if (node.is_retired) continue;
    node.is_first_block =
        node.is_block && (blocks_.empty() || model_of(blocks_.back()) != model_of(id));
    if (node.parent == kOutside) roots_.push_back(id);
    if (node.is_part) parts_.push_back(id);
    if (node.is_block) blocks_.push_back(id);
  }
}

ModuleTree::Reader ModuleTree::reader_of_tied(const Weight& weight, ModuleId scope) const {
  Reader reader{scope};
  int candidates = 0;
  for (const ModuleId owner : weight.owners) {
    if (owner == scope) return {scope};
    if (within(scope, owner) != owner) continue;
    reader.module = ++candidates == 1 ? owner : common_ancestor(reader.module, owner);
  }
  return {within(scope, reader.module), candidates > 1};
}

}  // namespace flopwatch::detail
