#pragma once

#include <deque>
#include <set>

#include "profiler/steps/ended_step.h"

namespace flopwatch::detail {

/// Where a step has ended, and which of its passes are no training.
struct StepCut {
  int64_t last_turn = 0;
  std::optional<StepLabel> label = std::nullopt;  ///< Without one, the turns are dropped.
  Verdicts verdicts = {};
};

/// Puts stretches together into turns, and turns into steps, and takes other passes out of them.
/// Its memory does not grow with the stretches.
class StepAssembler {
 public:
  /// It belongs to the turn that ends next.
  void add(Stretch stretch);
  /// Returns its number, from 0.
  int64_t end_turn(std::vector<ModuleId> updated);
  // These two may come before the turn has ended.
  void join_with_next(int64_t turn) { joined_.insert(turn); }
  void end_step(StepCut cut) { cuts_.push_back(std::move(cut)); }

  /// The oldest step that is complete.
  std::optional<EndedStep> take();

 private:
  struct Piece {
    Role role;
    PassId pass;
    Measured measured;
  };
  struct Turn {
    void add(Piece piece);
    void go_on_with(Turn later);
    std::optional<EndedStep> finish(StepLabel label, const Verdicts& verdicts) &&;

    int64_t number = 0;  ///< Of the last, if it holds several.
    std::vector<Piece> pieces = {};
    std::vector<ModuleId> updated = {};
    int64_t unclocked_flops = 0;
    bool has_gap = false;  ///< The one before its first stretch is known.
    bool follows_replay = false;
  };

  void join_turns();

  Turn open_;
  std::deque<Turn> ended_;
  std::set<int64_t> joined_;
  std::deque<StepCut> cuts_;
};

}  // namespace flopwatch::detail
