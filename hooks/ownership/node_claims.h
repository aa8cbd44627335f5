#pragma once

#include <deque>

#include "hooks/ownership/fused_phases.h"
#include "hooks/tape/node_owners.h"

namespace flopwatch::detail {

/// Gives the autograd nodes that one thread makes to the scopes and products that made them, so
/// that backward finds their owners.
class NodeClaims {
 public:
  NodeOwners& owners() { return owners_; }

  /// A scope has begun or ended, and the nodes from here on are `owner`'s. Returns their run.
  size_t begin_run(ModuleId owner, const Position& at);
  /// Returns the run that starts with the product's node. It is `owner`'s until it is settled.
  size_t claim(const tape::Product& product, ModuleId owner, const Position& at);
  /// For an op that has read a weight and is no product. A product may still claim its node.
  void claim_for_layer(ModuleId owner, const Position& at) {
    if (!at.grad_mode || at.next_node <= unclaimed_node_) return;
    has_new_runs_ = true;
    owners_.hand_over(at.next_node - 1, owner);
  }
  /// The products that follow do not belong to the newest node, but to the one before.
  void skip_newest(const Position& at);
  /// `product` is null if it is no longer known.
  void settle(size_t run, ModuleId owner, const tape::Product* product, Phase phase,
              const ModuleTree& tree);

  /// For a node that holds several modules' products. The gradient of one operand costs as much as
  /// the product, and reads the other operand. Gives the owner of such a product, once in each
  /// pass.
  std::optional<ModuleId> match_gradient(const tape::Product& gradient, const Position& at);

  /// The products of the running node's forward. They are valid until the next `settle`.
  std::vector<SharedProduct*> forward_of_node(const Position& at);
  bool is_of_this_step(const SharedProduct& product) const { return product.step == steps_; }

  void end_step();
  /// Forgets the nodes that were there at its last call.
  void forget_old();

 private:
  NodeOwners owners_;
  bool has_new_runs_ = false;
  uint64_t unclaimed_node_ = 0;        ///< Lower numbers have their owner.
  std::optional<size_t> shared_run_;   ///< Set while products may share one node.
  std::optional<size_t> settled_run_;  ///< The last run that was given an owner.
  std::deque<SharedProduct> shared_;
  uint64_t steps_ = 0;
  uint64_t first_skipped_ = 0;
  uint64_t end_of_skipped_ = 0;
  uint64_t first_node_of_step_ = 0;
};

}  // namespace flopwatch::detail
