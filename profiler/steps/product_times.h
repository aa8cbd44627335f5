// Gives a stretch's products their times: from the host's clock, or from their kernels.
#pragma once

#include "profiler/timers/timer.h"

namespace flopwatch::detail {

/// Sets the `ms` of each product, `times.products` and `times.states`. It uses up `times.kernels`.
void time_products(StepCounts& counts, StepTimes& times);

}  // namespace flopwatch::detail
