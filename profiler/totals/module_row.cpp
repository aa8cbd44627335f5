#include "profiler/totals/module_row.h"

#include <numeric>

namespace flopwatch::detail {
namespace {

void spread_over(const ModuleRow::Steps& steps, Sums& sums) {
  const bool has_times = sums.module_ms.mean.count > 0;
  sums.add_idle_steps(steps.with_module_times - sums.module_ms.mean.count);
  if (has_times) sums.timed_steps = {steps.with_module_times};
  sums.steps = {steps.all};
  sums.elementwise.is_known = steps.have_elementwise;
  sums.busy_ms.count = has_times ? steps.with_busy_times : 0;
}

}  // namespace

Sums sums_of(const ModuleTotal& total, bool is_timed) {
  const auto count_of = [&](Phase phase) {
    return Count{total.flops[phase], is_timed ? total.flops[phase] : 0};
  };
  const auto of_kind = [&](Kind kind) {
    return PerStep{{total.flops_by_kind[static_cast<size_t>(kind)]}};
  };
  Sums sums;
  sums.steps = {1};
  sums.forward = count_of(kForward);
  sums.backward = count_of(kBackward);
  sums.recompute = count_of(kRecompute);
  sums.optimizer = count_of(kOptimizer);
  sums.by_kind.terms = {of_kind(Kind::matmul), of_kind(Kind::convolution),
                        of_kind(Kind::attention)};
  sums.elementwise = {of_kind(Kind::elementwise)};
  sums.hides_recompute = {total.graphs.hides_recompute};
  sums.hides_time = {total.graphs.hides_time};
  if (total.graphs.has_run || total.graphs.is_captured) sums.source = {FlopsSource::replayed};
  if (total.is_incomplete || total.graphs.is_unreplayed) sums.source = {FlopsSource::incomplete};
  if (total.has_time) {
    sums.forward_ms = Mean::of(total.ms[kForward]);
    sums.backward_ms = Mean::of(total.ms[kBackward]);
    sums.recompute_ms = Mean::of(total.ms[kRecompute]);
  }
  if (!is_timed) return sums;
  sums.timed_steps = {1};
  sums.model_ms_at_peak = {total.ms_at_peak[kForward] + total.ms_at_peak[kBackward]};
  sums.hardware_ms_at_peak = {sums.model_ms_at_peak.value + total.ms_at_peak[kRecompute] +
                              total.ms_at_peak[kOptimizer]};
  return sums;
}

void ModuleRow::add(const ModuleTotal& total, bool is_timed) {
  Sums step = sums_of(total, is_timed);
  step.calls = Mean::of(static_cast<double>(total.calls + total.inferred_calls));
  if (is_timed && total.has_time) {
    step.device_ms = {std::reduce(total.ms.begin(), total.ms.end())};
    step.module_ms = Spread::of(step.device_ms.value);
    total.values.put_into(step);
  } else {
    step.forward_ms = step.backward_ms = step.recompute_ms = {};
  }
  sums_.add(step);
  has_run_ |= total.has_run;
  has_run_in_graph_ |= total.graphs.has_run;
  is_unreplayed_ |= total.graphs.is_unreplayed;
  has_scope_ |= total.calls > 0;
  forward_flops_in_graphs_ += total.graphs.forward_flops;
}

std::optional<Execution> ModuleRow::execution() const {
  if (!has_run_) return std::nullopt;
  const bool is_mostly_in_graphs =
      is_unreplayed_ || 2 * forward_flops_in_graphs_ >= sums_.forward.all;
  return has_run_in_graph_ && is_mostly_in_graphs ? Execution::compiled : Execution::eager;
}

ModuleRecord ModuleRow::record(const ModuleTree& tree, ModuleId id, const Steps& steps) const {
  const ModuleNode& node = tree[id];
  const bool has_scope = has_scope_ || (node.has_boundaries && sums_.calls.sum == 0);
  Sums sums = sums_;
  spread_over(steps, sums);
  sums.calls.count = has_scope || sums.calls.sum > 0 ? steps.all : 0;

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
