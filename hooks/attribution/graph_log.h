#pragma once

#include <deque>

#include "hooks/attribution/step_counts.h"

namespace flopwatch::detail {

/// The compiled graphs that ran in a step, with runs that are alike counted as one.
class GraphLog {
 public:
  void note_forward(const GraphRun& run, std::vector<LiveOp> live) {
    count(run, {}, std::move(live), run.follower.get());
  }
  /// `entry.run` is not null. Its outputs are reached one by one, and make one backward in a pass.
  void note_gradient(const tape::GraphGradient& entry, int pass);
  /// For an op in the backward that a gradient has reached last in this pass.
  void note_live(LiveOp op, int pass);
  /// For the graphs that ran while a CUDA graph was captured, at each of its replays.
  void note_again(const GraphUse& use);
  std::vector<GraphUse> take();

 private:
  struct Backward {
    std::shared_ptr<const GraphRun> run;
    int pass;
    Gradients gradients;
    std::shared_ptr<const GraphFollower> follower;
    std::vector<LiveOp> live = {};
  };

  GraphUse& count(const GraphRun& run, const Gradients& gradients, std::vector<LiveOp> live,
                  const GraphFollower* follower);
  void count_oldest_backward();

  std::vector<GraphUse> uses_;
  absl::flat_hash_map<size_t, absl::InlinedVector<size_t, 1>> by_hash_;
  std::deque<Backward> backwards_;  ///< More of their outputs may be reached yet.
};

}  // namespace flopwatch::detail
