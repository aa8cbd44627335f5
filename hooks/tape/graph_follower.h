// Tells whose time it is inside a compiled graph, by the products that reach the dispatcher.
//
// A segment cannot be cut afterwards, and a replay comes only after its step. So a run is cut by
// the order of an earlier replay, and leaves a trail of what it saw. Its times stand only if its
// own replay leaves the same trail.
#pragma once

#include <atomic>

#include "hooks/tape/entries.h"

namespace flopwatch::detail {

/// The place of each product that a run is expected to dispatch, counted from 0.
using ProductOrder = std::vector<uint32_t>;

/// How a piece of work shows in the run of a graph.
enum class Showing : uint8_t {
  dispatched,   ///< It is one of ATen's products, which a compiler usually leaves to ATen.
  elementwise,  ///< It is no product, or one that a compiler fuses like any elementwise op.
  opaque,       ///< It is a library's op or depends on data, so run and replay see it differently.
};
Showing showing_of(const Arithmetic& work);

/// Whether a module may have a time of its own inside a graph.
inline bool is_timed_in_graphs(const ModuleNode& node) {
  return node.is_block || node.is_part || node.depth == 1;
}
/// The module that gets the time of `module`, in a graph whose time is `graph_owner`'s.
ModuleId owner_in_graph(const ModuleTree& tree, ModuleId module, ModuleId graph_owner);

/// A hash of the owners in their order, and of the sizes of each owner's products in any order.
class Trail {
 public:
  /// No trail that has a product has this value.
  static constexpr uint64_t kNone = 0;

  void add(ModuleId owner, const Shape& shape);
  uint64_t value() const { return turns_ == 0 ? kNone : sum_ | 1U; }

 private:
  uint64_t sum_ = 0;
  uint64_t turns_ = 0;
  ModuleId owner_ = kOutside;
};

/// Follows one run of a graph, or of its backward. Only `trail` may be called by other threads.
class GraphFollower {
 public:
  struct Owners {
    ModuleId of_graph;
    std::vector<ModuleId> by_place;  ///< As `owner_in_graph` gives them.
  };
  /// The work that belongs to the run.
  struct Extent {
    Phase phase;
    int pass;
    uint64_t node_thread;
    uint64_t first_node;
    uint64_t last_node;
  };

  GraphFollower(std::shared_ptr<const ProductOrder> order, std::shared_ptr<const Owners> owners,
                const Extent& extent)
      : order_(std::move(order)), owners_(std::move(owners)), extent_(extent) {}

  bool covers(Phase phase, const Position& at) const {
    return at.pass == extent_.pass && phase == extent_.phase &&
           at.node_thread == extent_.node_thread && at.node >= extent_.first_node &&
           at.node <= extent_.last_node;
  }
  bool follows(const Owners& owners, int pass) const {
    return owners_.get() == &owners && pass == extent_.pass;
  }

  /// Whose time it is now. Before the first product and after the last, it is the graph's owner's.
  ModuleId owner() const { return owner_; }
  /// Returns whether the owner has changed. `weight` may be null.
  bool before_product(const Arithmetic& work, const Weight* weight, const ModuleTree& tree);
  void after_product();
  /// The run has departed from the order, or cannot be timed.
  void give_up();

  /// Trail::kNone unless as many products have come as were expected.
  uint64_t trail() const { return whole_trail_.load(std::memory_order_relaxed); }

 private:
  const std::shared_ptr<const ProductOrder> order_;
  const std::shared_ptr<const Owners> owners_;
  const Extent extent_;
  ModuleId owner_ = owners_->of_graph;
  size_t seen_ = 0;
  bool has_given_up_ = false;
  Trail trail_;
  std::atomic<uint64_t> whole_trail_ = Trail::kNone;
};

}  // namespace flopwatch::detail
