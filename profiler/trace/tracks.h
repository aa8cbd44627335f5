// Lays a kept step out on the tracks of trace.json.
#pragma once

#include "profiler/trace/step_tracer.h"
#include "reports/writing/trace.h"

namespace flopwatch::detail {

/// Either may be null. Each step's time starts at 0, so that they can be read side by side.
std::vector<TracedStep> trace_of(const KeptStep* usual, const KeptStep* slowest);

}  // namespace flopwatch::detail
