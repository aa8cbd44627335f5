#pragma once

#include "profiler/steps/stretch.h"

namespace flopwatch::detail {

/// Splits a step and its gap by what the loop was doing, all but `other`. The gap holds the
/// evaluation, and counts only if it `has_gap`.
LoopTimes loop_times_of(const Measured& step, const Measured& evaluation, bool has_gap);

/// What the activities leave of the gaps before `stretches`.
double other_ms_in_gap(const Measured& stretches);

/// The key of `loop_ms` that gets the time. Null for `other`.
const char* loop_key_of(LoopActivity activity);
const char* loop_key_of(const Segment& segment, const ModuleTree& tree);

}  // namespace flopwatch::detail
