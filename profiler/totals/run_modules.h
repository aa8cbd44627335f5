#pragma once

#include "profiler/steps/ended_step.h"
#include "profiler/totals/module_row.h"
#include "reports/sums/step_groups.h"

namespace flopwatch::detail {

/// The rows of all modules over some steps. The row at kOutside is "(other)".
class RunModules {
 public:
  /// Returns the number of steps that this one stands for, which is 0 unless it is detailed.
  int64_t add(const EndedStep& step, const StepTotals& totals, const ModelNames& models,
              double ms_without_overhead);
  /// Null if the module has done nothing.
  const ModuleRow* find(ModuleId id) const { return rows_.find(id); }
  int64_t steps_with_times() const { return steps_.with_module_times; }
  /// Each module comes before its children, and "(other)" last.
  std::vector<ModuleRecord> records(const ModuleTree& tree, bool have_elementwise,
                                    absl::FunctionRef<Execution(ModuleId)> execution_of) const;

 private:
  struct LikeSteps {
    void add(const LikeSteps& other) {
      stand_ins.add(other.stand_ins);
      if (timed.empty())
        std::tie(timed, has_busy_times) = std::tie(other.timed, other.has_busy_times);
    }

    StandIns stand_ins;
    ByModule<ModuleTotal>::Items timed;  ///< In the last detailed step that was no stall.
    bool has_busy_times = false;
  };

  ByModule<ModuleRow> rows_;
  ModuleRow::Steps steps_;
  ByGroup<LikeSteps> groups_;
};

/// A module's entry in the line of a step.
ModuleRecord record_in_step(ModuleId id, const EndedStep& step, const StepTotals& totals,
                            bool has_elementwise);

}  // namespace flopwatch::detail
