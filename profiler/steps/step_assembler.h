#pragma once

#include "profiler/marking/usual_calls.h"
#include "profiler/steps/ended_step.h"

namespace flopwatch::detail {

/// Puts stretches together into steps, and takes the evaluation out of them. Its memory does not
/// grow with the stretches.
class StepAssembler {
 public:
  /// It belongs to the step that ends next.
  void add(Stretch stretch);
  void end_step(StepLabel label);
  /// Forgets the stretches since the last step.
  void drop_step() { open_ = {}; }

  /// The oldest step, unless it is in doubt and `may_wait` for those that follow.
  std::optional<EndedStep> take(bool may_wait);

  /// Whether so many steps have lost calls to evaluation that those may well be training.
  bool is_evaluation_frequent() const {
    return steps_ >= 6 && 3 * steps_that_lost_calls_ >= steps_;
  }

 private:
  struct Draft {
    /// Gives the step the last calls in doubt, as many as are `kept`, and evaluation the rest.
    void settle(Calls kept);
    EndedStep finish() &&;

    StepLabel label = {};
    Measured own = {};
    Measured evaluation = {};
    std::vector<Stretch> in_doubt = {};
    Calls calls = {};
    bool is_empty = true;
    bool has_first_gap = false;
    bool follows_replay = false;
  };

  Draft open_;
  std::deque<Draft> ended_;
  UsualCalls usual_;
  int64_t steps_ = 0;
  int64_t steps_that_lost_calls_ = 0;
};

}  // namespace flopwatch::detail
