// One step's counts and times, summed up the module tree.
#pragma once

#include "profiler/timers/timer.h"
#include "reports/sums/module_values.h"

namespace flopwatch::detail {

/// A module with its children. At kOutside it is the whole step.
struct ModuleTotal {
  /// The weights in it that were read first and last, and how often each was.
  struct Ends {
    int64_t first_at = 0;  ///< 0 if none was read.
    int64_t first_count = 0;
    int64_t last_at = 0;
    int64_t last_count = 0;
  };

  std::array<int64_t, kPhases> flops{};
  std::array<int64_t, kKinds> flops_by_kind{};
  std::array<double, kPhases> ms_at_peak{};
  std::array<double, kPhases> ms{};
  ModuleValues values;
  int64_t calls = 0;
  int64_t inferred_calls = 0;
  Ends ends;
  InGraphs graphs;
  bool is_incomplete = false;
  bool has_run = false;
  bool has_time = false;
};

struct StepTotals {
  ByModule<ModuleTotal> modules;  ///< Those that did anything, and those above them.
  ModuleTotal other;              ///< The work outside every attached module.
};

/// Replaces what `totals` holds, and uses its memory again.
void sum_up_the_tree(const StepCounts& counts, const StepTimes& times, StepTotals& totals);

}  // namespace flopwatch::detail
