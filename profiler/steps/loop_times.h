// Splits a step and its gap by what the loop was doing. This runs for every step.
#pragma once

#include "profiler/steps/stretch.h"

namespace flopwatch::detail {

LoopPart part_of(const Segment& segment, const ModuleTree& tree);

/// The gap holds the evaluation, and the passes that are left out for want of evidence.
PartTimes parts_of_gap(const Measured& step, const Measured& evaluation, const Measured& aside);

/// All keys but `other`.
LoopTimes loop_times_of(const Measured& step, const PartTimes& in_gap);

/// The key of `loop_ms` that gets the time. Null for `other`.
const char* loop_key_of(LoopActivity activity);
const char* loop_key_of(const Segment& segment, const ModuleTree& tree);

}  // namespace flopwatch::detail
