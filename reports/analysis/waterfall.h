// One split of a step and its gap, which leads from the peak down to the wall-clock MFU.
//
// An activity's row is its key of `loop_ms`, which every step has, so a rare save has its true
// size. The other rows are the device's states outside the activities, which only detailed steps
// tell. Nothing is scaled to fit: what the rows leave of the time, or exceed it by, is
// `unexplained`.
#pragma once

#include "flopwatch/report.h"
#include "reports/sums/time_table.h"

namespace flopwatch::detail {

/// A named part of a step and its gap.
struct Portion {
  std::string name;
  double ms = 0;
};

/// Means per step. From `products` to `unexplained` they add up to `period_ms`.
struct Waterfall {
  double period_ms = 0;
  double products = 0;  ///< Of forward and backward. 0 unless `has_products`.
  double recomputed_products = 0;
  double other_ops = 0;  ///< With whatever the timer cannot tell apart.
  double communication = 0;
  double transfers = 0;
  double idle = 0;
  double queued = 0;
  double optimizer = 0;  ///< With its products.
  double data = 0;
  double eval = 0;
  double save = 0;
  double gc = 0;
  double profiler = 0;
  double between_steps = 0;
  double unexplained = 0;  ///< Of either sign.

  TimeTable table;          ///< Empty if it `is_coarse`.
  std::vector<Site> sites;  ///< Their time lies in the rows above.
  /// The activities are not told apart, and lie in the device's rows and in `between_steps`.
  bool is_coarse = false;
  /// The time of the model's FLOPs at the peak. Empty without a peak, or if it is contradicted.
  std::optional<double> at_peak;
  bool is_peak_contradicted = false;  ///< The products took less time than the peak allows.
  bool has_products = false;
  bool has_idle = false;
  bool has_queued = false;  ///< In an older run, that lies in `idle`.
  bool is_incomplete = false;

  /// Every part, in a fixed order, with the products whole.
  std::vector<Portion> portions() const;
  /// The same, with the sites taken out of their rows.
  std::vector<Portion> named_portions() const;
  /// All but the time at the peak, the largest first and `unexplained` last. Those under
  /// `least_share` of the period are summed in one.
  std::vector<Portion> losses(double least_share) const;
};

/// Empty if the run has no times, or is from a version that had no `device_ms`.
/// It is coarse if the report has no `cells_ms`, or if that is asked for.
std::optional<Waterfall> waterfall_of(const Report& report, bool is_coarse = false);

/// How much shorter the mean rank's step is than the job's. `device_ms` has it in `other_ops`,
/// though those ranks are between their steps then.
double time_outside_own_steps(const Report& report);

}  // namespace flopwatch::detail
