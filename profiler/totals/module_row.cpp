#include "profiler/totals/module_row.h"

#include <numeric>

namespace flopwatch::detail {
namespace {

void set_counts(Sums& sums, const auto& flops, const auto& by_kind, const InGraphs& graphs,
                bool is_incomplete) {
  const auto of_kind = [&](Kind kind) { return PerStep{{by_kind[static_cast<size_t>(kind)]}}; };
  sums.forward.all = flops[kForward];
  sums.backward.all = flops[kBackward];
  sums.recompute.all = flops[kRecompute];
  sums.optimizer.all = flops[kOptimizer];
  sums.by_kind.terms = {of_kind(Kind::matmul), of_kind(Kind::convolution),
                        of_kind(Kind::attention)};
  sums.elementwise = {of_kind(Kind::elementwise)};
  sums.hides_recompute = {graphs.hides_recompute};
  sums.hides_time = {graphs.hides_time};
  if (graphs.has_run || graphs.is_captured) sums.source = {FlopsSource::replayed};
  if (is_incomplete || graphs.is_unreplayed) sums.source = {FlopsSource::incomplete};
}

Sums sums_of_module(const ModuleTotal& total) {
  Sums step = sums_of(total, /*is_timed=*/true);
  if (!total.has_time) return step;
  step.device_ms = {std::reduce(total.ms.begin(), total.ms.end())};
  step.module_ms = Spread::of(step.device_ms.value);
  return step;
}

}  // namespace

Sums sums_of(const ModuleTotal& total, bool is_timed) {
  Sums sums;
  sums.steps = {1};
  set_counts(sums, total.flops, total.flops_by_kind, total.graphs, total.is_incomplete);
  if (total.has_time) {
    sums.forward_ms = Mean::of(total.ms[kForward]);
    sums.backward_ms = Mean::of(total.ms[kBackward]);
    sums.recompute_ms = Mean::of(total.ms[kRecompute]);
  }
  if (!is_timed) return sums;
  sums.timed_steps = {1};
  for (Count* count : {&sums.forward, &sums.backward, &sums.recompute, &sums.optimizer})
    count->timed = count->all;
  sums.model_ms_at_peak = {total.ms_at_peak[kForward] + total.ms_at_peak[kBackward]};
  sums.hardware_ms_at_peak = {sums.model_ms_at_peak.value + total.ms_at_peak[kRecompute] +
                              total.ms_at_peak[kOptimizer]};
  return sums;
}

void ModuleRow::add(const ModuleTotal& total, Timing timing, int64_t weight) {
  for (size_t phase = 0; phase < kPhases; ++phase) flops_[phase] += total.flops[phase];
  for (size_t kind = 0; kind < kKinds; ++kind) flops_by_kind_[kind] += total.flops_by_kind[kind];
  forward_flops_in_graphs_ += total.graphs.forward_flops;
  calls_ += total.calls + total.inferred_calls;
  graphs_.has_run |= total.graphs.has_run;
  graphs_.is_captured |= total.graphs.is_captured;
  graphs_.is_unreplayed |= total.graphs.is_unreplayed;
  graphs_.hides_recompute |= total.graphs.hides_recompute;
  graphs_.hides_time |= total.graphs.hides_time && timing != Timing::missed;
  is_incomplete_ |= total.is_incomplete;
  has_run_ |= total.has_run;
  has_scope_ |= total.calls > 0;
  has_missed_time_ |= timing == Timing::missed;
  if (timing != Timing::timed) return;
  if (times_.empty()) times_.emplace_back();
  if (!has_missed_time_ || weight == 0) times_.front().add(sums_of_module(total));
  if (weight > 0) add_detail(total, weight);
}

void ModuleRow::add_detail(const ModuleTotal& total, int64_t steps) {
  Sums step = sums_of_module(total);
  if (total.has_time) total.values.put_into(step);
  step.detailed_steps = {1};
  step = step.as_stand_in_for(steps);
  has_missed_time_ ? times_.at(0).add(step) : times_.at(0).add_detail(step);
}

std::optional<Execution> ModuleRow::execution() const {
  if (!has_run_) return std::nullopt;
  const bool is_mostly_in_graphs =
      graphs_.is_unreplayed || 2 * forward_flops_in_graphs_ >= flops_[kForward];
  return graphs_.has_run && is_mostly_in_graphs ? Execution::compiled : Execution::eager;
}

ModuleRecord ModuleRow::record(const ModuleTree& tree, ModuleId id, const Steps& steps) const {
  const ModuleNode& node = tree[id];
  const bool has_scope = has_scope_ || (node.has_boundaries && calls_ == 0);
  Sums sums = times_.empty() ? Sums() : times_.front();
  const int64_t timed = has_missed_time_ ? steps.with_detailed_times : steps.with_module_times;
  const bool has_times = sums.module_ms.mean.count > 0;
  sums.add_idle_steps(timed - sums.module_ms.mean.count);
  if (has_times) sums.timed_steps = {sums.module_ms.mean.count};
  for_each_term([&]<typename Term>(const auto& key, Term Terms::* term) {
    if constexpr (std::same_as<Term, Mean>) {
      if (key.is_detail && (sums.*term).count > 0) (sums.*term).count = steps.with_detailed_times;
    }
  });
  if (sums.busy_ms.count > 0) sums.busy_ms.count = steps.with_busy_times;
  set_counts(sums, flops_, flops_by_kind_, graphs_, is_incomplete_);
  sums.steps = {steps.all};
  sums.elementwise.is_known = steps.have_elementwise;
  sums.calls = {static_cast<double>(calls_), has_scope || calls_ > 0 ? steps.all : 0};

  ModuleRecord record;
  set_figures(record, sums);
  record.path = tree.path(id);
  if (id == kOutside) {
    record.calls.reset();
    return record;
  }
  record.type = tree.type(id);
  record.depth = node.depth - 1;
  record.is_block = node.is_block;
  record.is_part = node.is_part;
  record.parameters = node.parameters;
  record.attribution = has_scope ? Attribution::scope : Attribution::weights;
  if (node.is_part || (node.parent == kOutside && !node.is_region))
    record.execution = execution().value_or(Execution::not_run);
  return record;
}

}  // namespace flopwatch::detail
