// What a replay says about the times of the blocks inside its graph. See
// hooks/tape/graph_follower.h.
#pragma once

#include "common/mutex.h"
#include "hooks/ownership/step_counts.h"
#include "hooks/tape/graph_follower.h"

namespace flopwatch::detail {

/// A replay's owners are places, counted from 1. Its work outside them is the first place's.
inline uint32_t index_of_place(ModuleId place) { return std::max(place - 1, 0); }

/// Null if `part`, a replay's forward or backward, has no product to follow.
std::shared_ptr<const ProductOrder> order_of(const StepCounts& part);

/// Null if no block, part or model lies below the run's owner, so that there is nothing to follow.
std::shared_ptr<const GraphFollower::Owners> owners_in(const GraphRun& run, const ModuleTree& tree);

/// Null if the segments that were cut in these runs are those that their replay would have cut.
/// Otherwise it says why not, with the remedy.
const char* doubt_of_times(const StepCounts& part, const GraphUse& use, const ModuleTree& tree);

/// The orders of a graph's latest replays at one set of shapes. Until there is one, that of other
/// shapes stands in, without its volumes. Thread-safe, apart from `share_with`.
class ExpectedOrders {
 public:
  std::shared_ptr<const ProductOrder> get(bool is_backward) const;
  void set(bool is_backward, const std::shared_ptr<const ProductOrder>& order);
  void share_with(const ExpectedOrders& other) { common_ = other.common_; }

 private:
  class Pair {
   public:
    std::shared_ptr<const ProductOrder> get(bool is_backward) const {
      const Lock lock(mutex_);
      return is_backward ? backward_ : forward_;
    }
    /// Returns whether it was another before.
    bool replace(bool is_backward, const std::shared_ptr<const ProductOrder>& order) {
      const Lock lock(mutex_);
      return std::exchange(is_backward ? backward_ : forward_, order) != order;
    }

   private:
    mutable Mutex mutex_;  // No other lock is taken under it.
    std::shared_ptr<const ProductOrder> forward_ ABSL_GUARDED_BY(mutex_);
    std::shared_ptr<const ProductOrder> backward_ ABSL_GUARDED_BY(mutex_);
  };

  Pair own_;
  std::shared_ptr<Pair> common_ = std::make_shared<Pair>();
};

}  // namespace flopwatch::detail
