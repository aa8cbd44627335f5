// Pairs the groups of two runs, so that a different mix of sizes is taken for no change in speed.
#pragma once

#include "reports/sums/step_groups.h"

namespace flopwatch::detail {

/// The times of steps with the same models and size.
struct LikeSteps {
  Spread before;
  Spread after;
};

/// The time of a group's steps, without or with their gaps.
using TimesOf = Spread (*)(const StepGroup& group);
Spread step_times_of(const StepGroup& group);
Spread wall_times_of(const StepGroup& group);

/// Empty if the runs have no group in common, as when their models differ.
std::vector<LikeSteps> like_steps_of(const Report& before, const Report& after, TimesOf times_of);

}  // namespace flopwatch::detail
