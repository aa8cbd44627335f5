#include "profiler/steps/script_watch.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <span>

namespace flopwatch::detail {
namespace {

// After so many steps in which a script has run unchanged, it is taken to be tuned.
constexpr int kQuietSteps = 16;

// `get_executor` would make an executor that is missing, and so fix the dtype of its autocast. The
// private list is read instead, which an explicit instantiation may name.
std::span<std::optional<torch::jit::GraphExecutor>> executors_of(torch::jit::GraphFunction&);

template <auto kExecutors>
struct ExecutorAccess {
  friend std::span<std::optional<torch::jit::GraphExecutor>> executors_of(
      torch::jit::GraphFunction& function) {
    return function.*kExecutors;
  }
};
template struct ExecutorAccess<&torch::jit::GraphFunction::executors_>;

// The differentiable parts of a graph, and their gradients, have executors of their own. Each
// begins to profile only when the one above it has optimised.
int count_optimised(torch::jit::GraphExecutor& executor, NodeKinds& hidden) {
  if (!executor.isOptimized()) return 0;
  int count = 1;
  for (auto& [arguments, plan] : executor.getDebugState().execution_plans) {
    find_hidden_products(*plan.graph, hidden);
    for (const auto* inner : {&plan.code.diff_graph_op_executors(), &plan.code.grad_executors()}) {
      for (torch::jit::GraphExecutor* each : *inner) count += count_optimised(*each, hidden);
    }
  }
  return count;
}

}  // namespace

void ScriptWatch::watch(ModuleId id, const WeakScript& script) {
  std::erase_if(scripts_,
                [&](const Script& each) { return each.id == id || each.object.expired(); });
  scripts_.push_back({id, script});
  if (const auto object = script.lock())
    find_hidden_products(torch::jit::Module(object), scripts_.back().hidden);
}

ScriptWatch::Progress ScriptWatch::progress_of(Script& script) {
  Progress progress;
  const auto object = script.object.lock();
  if (!object) return progress;
  for (const torch::jit::Module& module : torch::jit::Module(object).modules()) {
    for (torch::jit::Function* method : module.type()->methods()) {
      torch::jit::GraphFunction* function = torch::jit::tryToGraphFunction(*method);
      if (!function) continue;
      for (auto& executor : executors_of(*function)) {
        if (!executor) continue;
        ++progress.executors;
        progress.optimised_graphs += count_optimised(*executor, script.hidden);
      }
    }
  }
  return progress;
}

// The user may have warmed a script up since attaching it.
void ScriptWatch::prepare() {
  for (Script& script : scripts_) {
    if (!script.progress) script.progress = progress_of(script);
  }
}

void ScriptWatch::note_tuning(StepCounts& counts) {
  for (Script& script : scripts_) {
    const auto is_inside = [&](const auto& tally) {
      return counts.tree->contains(script.id, tally.first);
    };
    if (script.quiet_steps == kQuietSteps || std::ranges::none_of(counts.tallies, is_inside))
      continue;
    const Progress now = progress_of(script);
    const Progress before = std::exchange(script.progress, now).value_or(Progress{});
    const bool has_optimised = now.optimised_graphs > before.optimised_graphs;
    if (now.executors > before.executors && torch::jit::getExecutorMode())
      script.profiling_steps_left = torch::jit::getNumProfiledRuns();
    const bool has_profiled = script.profiling_steps_left > 0;
    if (has_profiled) --script.profiling_steps_left;
    if (has_optimised) script.profiling_steps_left = 0;
    script.quiet_steps = has_optimised || has_profiled ? 0 : script.quiet_steps + 1;
    counts.has_tuned_script |= script.quiet_steps == 0;
  }
}

void ScriptWatch::flag_hidden_products(StepCounts& counts) const {
  for (const Script& script : scripts_) {
    if (script.hidden.empty() || script.object.expired()) continue;
    auto tally = std::ranges::find(counts.tallies, script.id, &std::pair<ModuleId, Tally>::first);
    if (tally == counts.tallies.end()) tally = counts.tallies.emplace(tally, script.id, Tally{});
    tally->second.graphs.is_unreplayed = counts.is_incomplete = true;
    add_notice(
        counts,
        {Code::incomplete,
         absl::StrCat("FLOPs are missing whenever ", counts.tree->path(script.id), " runs, since ",
                      absl::StrJoin(script.hidden, " and "),
                      " in it cannot be seen; attach_count, in place of attach, can supply them")});
  }
}

}  // namespace flopwatch::detail
