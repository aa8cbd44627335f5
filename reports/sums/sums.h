// The one place where figures are added up: for a live run, for ranks, for a run that is rebuilt
// from its lines, and for rows that a table folds together.
#pragma once

#include "reports/figure_table.h"

namespace flopwatch::detail {

/// The work and time of a whole step or of one module, over any number of steps and ranks. It holds
/// no pointer, so it can be sent as bytes.
struct Sums : Terms {
  static Sums of(const StepRecord& step);
  /// `module` holds means over so many `steps`.
  static Sums of(const ModuleRecord& module, int64_t steps = 1);

  /// Adds later steps.
  void add(const Sums& step);
  /// Adds another rank's share of one step, or of one module in the same steps.
  void join(const Sums& rank);
  /// Adds steps in which a module did nothing, and which count as 0.
  void add_idle_steps(int64_t idle);

  /// Makes it a step that is not detailed.
  void forget_detail();
  /// Adds only what needs a detailed step, and so not the step itself.
  void add_detail(const Sums& step);
  /// Lets the detailed steps stand for all. They must be alike, as those of a group are.
  void weigh_detail();
  /// This one detailed step, weighed as so many others. What is no mean is left out.
  Sums as_stand_in_for(int64_t others) const;
};

/// Counts and times are means per step. A rate is total work over total time.
Figures figures_of(const Sums& sums);

/// Each sets all that follows from `sums`, and leaves names and numbers as they are.
void set_figures(ModuleRecord& module, const Sums& sums);
void set_figures(StepRecord& step, const Sums& sums);
void set_figures(Summary& summary, const Sums& sums);

/// The value of `flops_source`.
const char* name_of(FlopsSource source);

}  // namespace flopwatch::detail
