#pragma once

#include "hooks/recording.h"

namespace flopwatch::detail {

/// From now on, a CUDA graph that is captured between steps is recorded for this profiler.
void record_captures_in(const std::shared_ptr<Recording>& recording, const Settings& settings);

}  // namespace flopwatch::detail
