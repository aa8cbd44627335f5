#pragma once

#include <map>

#include "hooks/weight_index.h"
#include "profiler/time_sample.h"
#include "profiler/totals.h"

namespace flopwatch::detail {

/// A step that has ended, before its times are known.
struct EndedStep {
  int64_t number = 0;
  Status status = Status::ok;
  StepCounts counts = {};
  std::optional<int64_t> tokens = std::nullopt;
  std::optional<int64_t> samples = std::nullopt;
};

/// Turns steps into records, and sums them into a report, in memory that does not grow with them.
class Aggregator {
 public:
  /// All three must outlive it.
  Aggregator(const Options& options, const ModuleTree& tree, const WeightIndex& weights)
      : options_(options), tree_(tree), weights_(weights) {}

  StepRecord add(const EndedStep& step, const StepTimes& times);
  /// All of a report but its `run`, with the warnings that follow from its figures.
  Report report() const;

 private:
  struct Sums {
    int64_t steps = 0;
    TreeTotals totals;
    std::optional<double> time_ms;
    std::optional<double> gap_ms;
    int64_t gaps = 0;
    std::optional<int64_t> tokens;
    std::optional<int64_t> samples;
    TimeSample times;

    void add(const EndedStep& step, const TreeTotals& step_totals, const StepTimes& step_times);
  };

  ModuleRecord record_of(ModuleId id, const TreeTotals& totals, int64_t steps) const;
  ModuleRecord record_of_other(const TreeTotals& totals, int64_t steps) const;
  void add_subtree(ModuleId id, const Sums& sums, std::vector<ModuleRecord>& records) const;
  Summary summary_of(const Sums& sums) const;
  void note_what_ran(const TreeTotals& totals);
  std::vector<Warning> findings(const Report& report) const;

  const Options& options_;
  const ModuleTree& tree_;
  const WeightIndex& weights_;

  Sums steady_;
  Sums warmup_;
  int64_t failed_steps_ = 0;
  std::vector<bool> has_run_;  ///< By module, in any step.
  std::map<std::string, int64_t> uncounted_;
};

}  // namespace flopwatch::detail
