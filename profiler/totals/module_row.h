#pragma once

#include "profiler/totals/module_totals.h"
#include "reports/sums/sums.h"

namespace flopwatch::detail {

/// The terms that a step and a module have in common. `is_timed` says whether its rates are known.
Sums sums_of(const ModuleTotal& total, bool is_timed);

/// A module's figures over some steps, and how it was seen in them.
class ModuleRow {
 public:
  /// `is_timed`: the module gets time, and the step knows its modules' times.
  void add(const ModuleTotal& total, bool is_timed);

  /// What the row's means are over. A step in which the module did nothing counts as 0.
  struct Steps {
    int64_t all = 0;
    int64_t with_module_times = 0;
    int64_t with_busy_times = 0;
    bool have_elementwise = false;
  };
  ModuleRecord record(const ModuleTree& tree, ModuleId id, const Steps& steps) const;

  /// Nothing if the module has not run.
  std::optional<Execution> execution() const;

 private:
  bool has_run_ = false;
  bool has_run_in_graph_ = false;
  bool is_unreplayed_ = false;
  bool has_scope_ = false;
  absl::int128 forward_flops_in_graphs_ = 0;
  Sums sums_;
};

}  // namespace flopwatch::detail
