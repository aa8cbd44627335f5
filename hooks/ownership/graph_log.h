#pragma once

#include <deque>

#include "hooks/ownership/step_counts.h"

namespace flopwatch::detail {

/// The compiled graphs that ran in a step, with runs that are alike counted as one.
class GraphLog {
 public:
  void note_forward(const GraphRun& run, SeenInGraph seen) {
    count(run, {}, std::move(seen), run.follower.get());
  }
  /// `entry.run` is not null. Its outputs are reached one by one, and make one backward in a pass.
  void note_gradient(const tape::GraphGradient& entry, int pass);
  /// These two are for the backward that a gradient has reached last in this pass.
  void note_live(LiveOp op, int pass);
  void note_product(const Arithmetic& work, int pass);
  /// Whether the step has room for the clock readings of one more product.
  bool admit_product() { return products_++ < ProductLog::kMostApart; }
  /// For the graphs that ran while a CUDA graph was captured, at each of its replays.
  void note_again(const GraphUse& use);
  std::vector<GraphUse> take();

 private:
  struct Backward {
    std::shared_ptr<const GraphRun> run;
    int pass;
    Gradients gradients;
    std::shared_ptr<const GraphFollower> follower;
    SeenInGraph seen = {};
  };

  GraphUse& count(const GraphRun& run, const Gradients& gradients, SeenInGraph seen,
                  const GraphFollower* follower);
  Backward* latest_backward(int pass);
  void count_oldest_backward();

  std::vector<GraphUse> uses_;
  absl::flat_hash_map<size_t, absl::InlinedVector<size_t, 1>> by_hash_;
  std::deque<Backward> backwards_;  ///< More of their outputs may be reached yet.
  size_t products_ = 0;
};

}  // namespace flopwatch::detail
