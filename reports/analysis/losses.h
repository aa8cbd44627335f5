// The findings that rest on the waterfall and on the products. docs/reports.md has the thresholds.
#pragma once

#include <span>

#include "flopwatch/report.h"

namespace flopwatch::detail {

struct Found {
  double ms;  ///< Lost in each step. Findings are ranked by it.
  Finding finding;
};

/// As in "25.0 ms a step, 20.0% of the time".
std::string cost_in_words(double ms, double period_ms);

/// What is in `found` already is not blamed on something else again.
std::vector<Found> common_losses(const Report& report, std::span<const Found> found);

}  // namespace flopwatch::detail
