// Gives a stretch's products their times: from the host's clock, or from their kernels.
#pragma once

#include "profiler/timers/timer.h"

namespace flopwatch::detail {

/// Sets the `ms` of each product, and `times.products`. It uses up `times.kernels`.
void time_products(StepCounts& counts, StepTimes& times);

/// All parts but `other_ops`. Of several GPUs they are the means.
DeviceSplit device_split_of(const StepTimes& times);

}  // namespace flopwatch::detail
