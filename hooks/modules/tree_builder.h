// Grows the module tree as models are attached and regions are named.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "hooks/modules/layout.h"
#include "hooks/modules/weight_index.h"

namespace flopwatch::detail {

/// The modules by the addresses that scopes name them with. Like a tree, it never changes once it
/// is shared.
class ModuleKeys {
 public:
  void add(const ModuleKey& key, ModuleId module) { by_address_[key.address] = {module, key.life}; }
  /// Before it is copied.
  void settle() { by_address_.settle(); }
  void forget_dead();
  void forget_in(ModuleId root, const ModuleTree& tree);

  /// The ids that `other` has for the modules that both know.
  absl::flat_hash_map<ModuleId, ModuleId> ids_in(const ModuleKeys& other) const;

  std::optional<ModuleId> find(const void* address) const {
    const Known* known = by_address_.find(address);
    return known && known->life->is_alive() ? std::optional(known->module) : std::nullopt;
  }

 private:
  struct Known {
    ModuleId module;
    std::shared_ptr<const Life> life;
  };
  AddressMap<Known> by_address_;
};

class TreeBuilder {
 public:
  TreeBuilder(Patterns patterns, bool time_all);

  struct Attached {
    std::optional<std::string> known_as;  ///< Set if the model was there already.
    std::vector<WatchedModule> added;
    ModuleId replaced = kOutside;
  };
  /// Adds a model, less any module that is there already. If a model of its name has died, or it
  /// `may_replace` one, each module takes over the row at its path. Throws if its name is empty, or
  /// else taken.
  Attached attach(const ModuleSpec& root, bool may_replace);
  bool has(std::string_view path) const { return by_path_.contains(path); }
  /// Adds the region on first use. Gives nothing if a module has its path, or there are too many.
  std::optional<ModuleId> region(ModuleId parent, std::string_view name);
  /// Takes over each module's parameters and place, and retires those that have died.
  void apply(const WeightSurvey& survey);

  /// Each is the same object as before, unless it has changed.
  const SharedTree& tree();
  const std::shared_ptr<const ModuleKeys>& keys();

 private:
  std::optional<ModuleId> find(const ModuleSpec& spec) const;
  void add_parts_without_blocks(ModuleId first);
  ModuleId add_node(ModuleId parent, ModuleNode node, bool may_replace);
  Outline add_module(ModuleId parent, const ModuleSpec& spec, Attached& attached,
                     bool is_interpreted = false);

  const Patterns patterns_;
  const bool time_all_;
  ModuleTree tree_;
  ModuleKeys keys_;
  absl::flat_hash_map<std::string_view, ModuleId> by_path_;  ///< The tree owns the paths.
  int regions_ = 0;

  SharedTree shared_tree_;  ///< Null after a change, like the next.
  std::shared_ptr<const ModuleKeys> shared_keys_;
};

}  // namespace flopwatch::detail
