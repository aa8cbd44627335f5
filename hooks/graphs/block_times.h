// What a replay says about the times of the blocks inside its graph. See
// hooks/tape/graph_follower.h.
#pragma once

#include "hooks/attribution/step_counts.h"
#include "hooks/mutex.h"
#include "hooks/tape/graph_follower.h"

namespace flopwatch::detail {

/// Null if `part`, a replay's forward or backward, has no product to follow.
std::shared_ptr<const ProductOrder> order_of(const StepCounts& part);

/// Null if no block, part or model lies below the run's owner, so that there is nothing to follow.
std::shared_ptr<const GraphFollower::Owners> owners_in(const GraphRun& run, const ModuleTree& tree);

/// Whether the segments that were cut in these runs are those that their replay would have cut.
bool confirms_times(const StepCounts& part, const GraphUse& use, const ModuleTree& tree);

/// The orders of a graph's latest replays. All its shapes share them, so that even the first run
/// of a new shape is timed. Thread-safe.
class ExpectedOrders {
 public:
  std::shared_ptr<const ProductOrder> get(bool is_backward) {
    const Lock lock(mutex_);
    return is_backward ? backward_ : forward_;
  }
  void set(bool is_backward, std::shared_ptr<const ProductOrder> order) {
    const Lock lock(mutex_);
    (is_backward ? backward_ : forward_) = std::move(order);
  }

 private:
  Mutex mutex_;  // No other lock is taken under it.
  std::shared_ptr<const ProductOrder> forward_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const ProductOrder> backward_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace flopwatch::detail
