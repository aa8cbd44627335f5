// The terms of `Sums` for `device_ms` and `cells_ms`.
#pragma once

#include <array>

#include "flopwatch/report.h"
#include "reports/sums/terms.h"
#include "reports/sums/time_table.h"

namespace flopwatch::detail {

/// The means of all parts but `other_ops`, which is what they leave of the time.
struct DeviceSums {
  /// Of one step that took `time_ms`.
  static DeviceSums of(const DeviceSplit& split, double time_ms);
  void add(const DeviceSums& step);
  /// A job's step has the mean of its ranks' parts, as it has their mean MFU, and the longest time.
  void join(const DeviceSums& rank);
  void weigh(double steps);
  DeviceSplit get() const;

  std::array<Mean, 6> parts = {};
  Mean time_ms = {};
  int64_t ranks = 1;  ///< Those that have been joined in one step.
};

/// The mean table, over steps and over ranks.
struct CellSums {
  void add(const CellSums& step);
  void join(const CellSums& rank);
  void weigh(double each);
  std::optional<TimeCells> get() const;

  TimeTable table = {};
  double steps = 0;
  int64_t ranks = 1;
};

}  // namespace flopwatch::detail
