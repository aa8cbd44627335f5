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
  /// A job's step has the time of its longest rank, and so it has that rank's parts.
  void join(const DeviceSums& rank) {
    if (time_ms.count == 0 || rank.time_ms.sum > time_ms.sum) *this = rank;
  }
  /// They add up to the mean time.
  DeviceSplit get() const;

  std::array<Mean, 5> parts = {};
  Mean time_ms = {};
};

}  // namespace flopwatch::detail
