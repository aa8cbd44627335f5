// Sums of work and time, for one step or for many, and the figures that derive from them.
#pragma once

#include <absl/numeric/int128.h>

#include "flopwatch/options.h"
#include "flopwatch/report.h"
#include "hooks/step_counts.h"
#include "profiler/timer.h"

namespace flopwatch::detail {

/// One module with its children. At kOutside it is the whole step.
struct Totals {
  std::array<absl::int128, kPhases> flops{};  ///< Of products.
  std::array<absl::int128, kKinds> flops_by_kind{};
  std::array<double, kPhases> ms{};
  int64_t calls = 0;
  int64_t inferred_calls = 0;
  bool has_time = false;
  bool has_work = false;

  /// Adds the work and time, but not the calls.
  void add_work(const Totals& other);
};

struct TreeTotals {
  std::vector<Totals> modules;
  Totals other;  ///< The work outside every attached module.

  void add(const TreeTotals& step);
};

/// Sums a step's counts and times up the tree.
TreeTotals totals_of(const ModuleTree& tree, const StepCounts& counts, const StepTimes& times);

/// Rounded to the nearest integer; 0 over no steps.
int64_t mean(absl::int128 total, int64_t steps);

/// The means of `totals` over `steps`, with rates over `total_ms`.
Figures figures_of(const Totals& totals, int64_t steps, std::optional<double> total_ms,
                   const Options& options);

}  // namespace flopwatch::detail
