#include "profiler/totals/run_modules.h"

namespace flopwatch::detail {
namespace {

void count_step(ModuleRow::Steps& steps, const StepTimes& times, int64_t weight) {
  ++steps.all;
  steps.with_module_times += times.segments ? 1 : 0;
  steps.with_detailed_times += times.segments ? weight : 0;
  steps.with_busy_times += times.devices.empty() ? 0 : weight;
}

ModuleRow::Timing timing_of(ModuleId id, const ModuleTotal& total, const EndedStep& step) {
  using enum ModuleRow::Timing;
  const StepCounts& counts = step.own.counts;
  if (!step.is_detailed && total.graphs.hides_time) return missed;
  if (!step.own.times.segments || !counts.tree->is_timed(id)) return none;
  return counts.tree->timed(id, counts.has_block_times) == id ? timed : missed;
}

// Each module before its children, which have higher ids.
std::vector<ModuleId> in_order_of_rows(const ModuleTree& tree) {
  std::vector<std::vector<ModuleId>> children(tree.size());
  for (ModuleId id = tree.size() - 1; id > kOutside; --id) children[tree[id].parent].push_back(id);
  std::vector<ModuleId> order;
  for (std::vector<ModuleId> stack = children[kOutside]; !stack.empty();) {
    order.push_back(stack.back());
    stack.pop_back();
    stack.insert(stack.end(), children[order.back()].begin(), children[order.back()].end());
  }
  order.push_back(kOutside);
  return order;
}

}  // namespace

int64_t RunModules::add(const EndedStep& step, const StepTotals& totals, const ModelNames& models,
                        double ms_without_overhead) {
  LikeSteps& like = groups_.of(models, totals.modules.find(kOutside)->flops[kForward]);
  const int64_t weight = like.stand_ins.take(step.is_detailed, ms_without_overhead);
  const bool stands_in = step.is_detailed && !like.stand_ins.is_stall();
  if (stands_in) {
    like.timed.clear();
    like.has_busy_times = !step.own.times.devices.empty();
  }
  for (const auto& [id, total] : totals.modules.items()) {
    const ModuleRow::Timing timing = timing_of(id, total, step);
    rows_[id].add(id == kOutside ? totals.other : total, timing, weight);
    if (stands_in && timing == ModuleRow::Timing::timed) like.timed.emplace_back(id, total);
  }
  count_step(steps_, step.own.times, weight);
  return weight;
}

std::vector<ModuleRecord> RunModules::records(
    const ModuleTree& tree, bool have_elementwise,
    absl::FunctionRef<Execution(ModuleId)> execution_of) const {
  ByModule<ModuleRow> rows = rows_;
  ModuleRow::Steps steps = steps_;
  steps.have_elementwise = have_elementwise;
  groups_.for_each([&](const ModelNames& /*models*/, const LikeSteps& like) {
    if (like.stand_ins.waiting() == 0 || like.timed.empty()) return;
    for (const auto& [id, total] : like.timed) rows[id].add_detail(total, like.stand_ins.waiting());
    steps.with_detailed_times += like.stand_ins.waiting();
    steps.with_busy_times += like.has_busy_times ? like.stand_ins.waiting() : 0;
  });
  std::vector<ModuleRecord> records;
  records.reserve(tree.size());
  for (const ModuleId id : in_order_of_rows(tree)) {
    ModuleRecord& module = records.emplace_back(rows[id].record(tree, id, steps));
    if (module.execution) module.execution = execution_of(id);
  }
  return records;
}

ModuleRecord record_in_step(ModuleId id, const EndedStep& step, const StepTotals& totals,
                            bool has_elementwise) {
  const int64_t weight = step.is_detailed ? 1 : 0;
  ModuleRow::Steps one_step{.have_elementwise = has_elementwise};
  count_step(one_step, step.own.times, weight);
  ModuleRow row;
  if (const ModuleTotal* total = id == kOutside ? &totals.other : totals.modules.find(id))
    row.add(*total, timing_of(id, *total, step), weight);
  return row.record(*step.own.counts.tree, id, one_step);
}

}  // namespace flopwatch::detail
