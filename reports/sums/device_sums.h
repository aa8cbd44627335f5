// The term of `Sums` for `device_ms`.
#pragma once

#include <array>

#include "flopwatch/report.h"
#include "reports/sums/terms.h"

namespace flopwatch::detail {

/// The means of all parts but `other_ops`, which is what they leave of the time.
struct DeviceSums {
  /// Of one step that took `time_ms`.
  static DeviceSums of(const DeviceSplit& split, double time_ms);
  void add(const DeviceSums& step);
  /// A job's step has the mean of its ranks' parts, as it has their mean MFU, and the longest time.
  void join(const DeviceSums& rank);
  void weigh(double steps);
  /// They add up to the mean time.
  DeviceSplit get() const;

  std::array<Mean, 6> parts = {};
  Mean time_ms = {};
  int64_t ranks = 1;  ///< Those that have been joined in one step.
};

}  // namespace flopwatch::detail
