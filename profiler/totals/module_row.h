#pragma once

#include "profiler/totals/module_totals.h"
#include "reports/sums/sums.h"

namespace flopwatch::detail {

/// The terms that a step and a module have in common. `is_timed` says whether its rates are known.
Sums sums_of(const ModuleTotal& total, bool is_timed);

/// A module's figures over some steps, and how it was seen in them.
class ModuleRow {
 public:
  enum class Timing : uint8_t {
    none,    ///< The module gets no time, or the step does not know its modules' times.
    missed,  ///< Only a detailed step would have timed it.
    timed,
  };
  /// A detailed step stands for `weight` steps, itself included. Another has the weight 0.
  void add(const ModuleTotal& total, Timing timing, int64_t weight);

  /// Lets a detailed step, in which the module was timed, stand for so many more.
  void add_detail(const ModuleTotal& total, int64_t steps);

  /// What the row's means are over. A step in which the module did nothing counts as 0.
  struct Steps {
    int64_t all = 0;
    int64_t with_module_times = 0;
    // These two are sums of weights.
    int64_t with_detailed_times = 0;
    int64_t with_busy_times = 0;
    bool have_elementwise = false;
  };
  ModuleRecord record(const ModuleTree& tree, ModuleId id, const Steps& steps) const;

  /// Nothing if the module has not run.
  std::optional<Execution> execution() const;

 private:
  // Most modules have only counts, and a step adds hundreds of rows, so these are no `Sums`.
  std::array<absl::int128, kPhases> flops_ = {};
  std::array<absl::int128, kKinds> flops_by_kind_ = {};
  absl::int128 forward_flops_in_graphs_ = 0;
  int64_t calls_ = 0;
  InGraphs graphs_;
  bool is_incomplete_ = false;
  bool has_run_ = false;
  bool has_scope_ = false;
  bool has_missed_time_ = false;
  std::vector<Sums> times_;  ///< One, once the module has had any.
};

}  // namespace flopwatch::detail
