// The products in the forward of a replayed graph are not counted as they run, but they do tell
// when the time passes from one block to the next.
#pragma once

#include "hooks/dispatch/counted_call.h"
#include "hooks/graphs/live_op.h"

namespace flopwatch::detail {

/// Whether the thread runs the forward of a graph whose blocks are being timed.
inline bool is_in_followed_graph(const ThreadState& thread) {
  return is_hidden_by_graph(thread) && thread.track && thread.track->segmenter.has_follower();
}

/// Around one call of a counted op there. It never throws.
class [[nodiscard]] FollowedOp {
 public:
  /// `count` gives the op's products. If it throws, the op is taken to have none.
  FollowedOp(const char* op, absl::FunctionRef<Products()> count) noexcept;
  FollowedOp(const FollowedOp&) = delete;
  FollowedOp& operator=(const FollowedOp&) = delete;
  ~FollowedOp();

 private:
  std::optional<HideProducts> inside_;  // Empty if the op leaves its products to the ops inside it.
};

}  // namespace flopwatch::detail
