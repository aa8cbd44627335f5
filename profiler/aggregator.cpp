#include "profiler/aggregator.h"

#include <absl/strings/str_format.h>

#include <cmath>

namespace flopwatch::detail {
namespace {

template <typename T>
void add_known(std::optional<T>& sum, const std::optional<T>& value) {
  if (value) sum = sum.value_or(0) + *value;
}

Throughput throughput_of(std::optional<int64_t> tokens, std::optional<int64_t> samples,
                         int64_t steps, std::optional<double> total_ms) {
  const auto per_step = [&](std::optional<int64_t> total) {
    return total ? std::optional(mean(*total, steps)) : std::nullopt;
  };
  const auto per_second = [&](std::optional<int64_t> total) -> std::optional<double> {
    if (!total || !total_ms || *total_ms <= 0) return std::nullopt;
    return static_cast<double>(*total) * 1000 / *total_ms;
  };
  return {per_step(tokens), per_step(samples), per_second(tokens), per_second(samples)};
}

}  // namespace

void Aggregator::Sums::add(const EndedStep& step, const TreeTotals& step_totals,
                           const StepTimes& step_times) {
  ++steps;
  totals.add(step_totals);
  add_known(time_ms, step_times.time_ms);
  add_known(gap_ms, step_times.gap_ms);
  gaps += step_times.gap_ms ? 1 : 0;
  add_known(tokens, step.tokens);
  add_known(samples, step.samples);
  if (step_times.time_ms) times.add(*step_times.time_ms);
}

StepRecord Aggregator::add(const EndedStep& step, const StepTimes& times) {
  const TreeTotals totals = totals_of(tree_, step.counts, times);
  if (step.status == Status::failed) {
    ++failed_steps_;
  } else {
    (step.status == Status::ok ? steady_ : warmup_).add(step, totals, times);
  }
  note_what_ran(totals);
  for (const auto& [op, calls] : step.counts.uncounted)
    uncounted_[op] = std::max(uncounted_[op], calls);

  StepRecord record;
  static_cast<Figures&>(record) = figures_of(totals.modules[kOutside], 1, times.time_ms, options_);
  static_cast<Throughput&>(record) = throughput_of(step.tokens, step.samples, 1, times.time_ms);
  record.step = step.number;
  record.status = step.status;
  record.time_ms = times.time_ms;
  record.gap_ms = times.gap_ms;
  for (const ModuleId root : tree_[kOutside].children)
    record.roots.push_back(record_of(root, totals, 1));
  if (totals.other.has_work) record.roots.push_back(record_of_other(totals, 1));
  if (options_.blocks_every > 0 && step.number % options_.blocks_every == 0) {
    for (ModuleId id = 1; id < tree_.size(); ++id) {
      if (tree_[id].is_block) record.blocks.push_back(record_of(id, totals, 1));
    }
  }
  return record;
}

void Aggregator::note_what_ran(const TreeTotals& totals) {
  has_run_.resize(tree_.size());
  for (ModuleId id = tree_.size() - 1; id > kOutside; --id) {
    const Totals& own = totals.modules[id];
    if (has_run_[id] || own.calls > 0 || own.inferred_calls > 0 || own.has_work) {
      has_run_[id] = has_run_[tree_[id].parent] = true;
    }
  }
}

ModuleRecord Aggregator::record_of(ModuleId id, const TreeTotals& totals, int64_t steps) const {
  const ModuleNode& node = tree_[id];
  const Totals own =
      static_cast<size_t>(id) < totals.modules.size() ? totals.modules[id] : Totals{};
  std::optional<double> total_ms;
  if (tree_.is_timed(id) && own.has_time) total_ms = std::reduce(own.ms.begin(), own.ms.end());

  ModuleRecord record;
  static_cast<Figures&>(record) = figures_of(own, steps, total_ms, options_);
  record.path = node.path;
  record.type = node.type;
  record.depth = node.depth - 1;
  record.is_block = node.is_block;
  record.parameters = weights_.parameters(id);
  const bool has_scope = own.calls > 0 || (node.has_boundaries && own.inferred_calls == 0);
  record.attribution = has_scope ? Attribution::scope : Attribution::weights;
  if (steps > 0 && (has_scope || own.inferred_calls > 0)) {
    record.calls = static_cast<double>(own.calls + own.inferred_calls) / static_cast<double>(steps);
  }
  return record;
}

ModuleRecord Aggregator::record_of_other(const TreeTotals& totals, int64_t steps) const {
  ModuleRecord record;
  static_cast<Figures&>(record) = figures_of(totals.other, steps, std::nullopt, options_);
  record.path = tree_[kOutside].path;
  return record;
}

void Aggregator::add_subtree(ModuleId id, const Sums& sums,
                             std::vector<ModuleRecord>& records) const {
  for (const ModuleId child : tree_[id].children) {
    records.push_back(record_of(child, sums.totals, sums.steps));
    add_subtree(child, sums, records);
  }
}

Summary Aggregator::summary_of(const Sums& sums) const {
  Summary summary;
  summary.failed_steps = failed_steps_;
  if (sums.steps == 0) return summary;
  static_cast<Figures&>(summary) =
      figures_of(sums.totals.modules[kOutside], sums.steps, sums.time_ms, options_);
  static_cast<Throughput&>(summary) =
      throughput_of(sums.tokens, sums.samples, sums.steps, sums.time_ms);
  summary.steps = sums.steps;
  if (sums.time_ms) summary.time_ms = *sums.time_ms / static_cast<double>(sums.steps);
  if (sums.gap_ms) summary.gap_ms = *sums.gap_ms / static_cast<double>(sums.gaps);
  summary.time_stats_ms = sums.times.stats();
  return summary;
}

Report Aggregator::report() const {
  const Sums& sums = steady_.steps > 0 ? steady_ : warmup_;
  Report report;
  report.summary = summary_of(sums);
  add_subtree(kOutside, sums, report.modules);
  report.modules.push_back(record_of_other(sums.totals, sums.steps));
  for (const auto& [op, calls] : uncounted_) report.uncounted.push_back({op, calls});
  if (sums.steps > 0) report.warnings = findings(report);
  return report;
}

std::vector<Warning> Aggregator::findings(const Report& report) const {
  std::vector<Warning> warnings;
  if (steady_.steps == 0) {
    warnings.push_back(
        {"warmup_only", "no step ran after the warm-up, so the figures are its own"});
  }
  for (const ModuleId root : tree_[kOutside].children) {
    if (tree_[root].is_region || (static_cast<size_t>(root) < has_run_.size() && has_run_[root]))
      continue;
    warnings.push_back({"never_ran", tree_[root].path + " is attached but never ran in a step"});
  }
  const Summary& summary = report.summary;
  if (summary.tflops_3x && summary.tflops_model) {
    const double excess = (*summary.tflops_3x / *summary.tflops_model) - 1;
    if (std::abs(excess) > 0.05) {
      warnings.push_back(
          {"rates_differ",
           absl::StrFormat("3 x forward is %.0f%% %s the work done: %s", std::abs(excess) * 100,
                           excess > 0 ? "above" : "below",
                           excess > 0 ? "frozen weights and plain inputs need no gradient"
                                      : "backward runs more than once, or to a higher order")});
    }
  }
  if (summary.mfu && *summary.mfu > 1) {
    warnings.push_back({"mfu_above_one", "MFU is above 100%, so the peak or the timing is wrong"});
  }
  return warnings;
}

}  // namespace flopwatch::detail
