#include "profiler/totals.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace flopwatch::detail {
namespace {

constexpr auto kElementwise = static_cast<size_t>(Kind::elementwise);

Totals own_work(const Tally& tally) {
  Totals totals{.ms_at_peak = tally.ms_at_peak, .calls = tally.calls};
  for (size_t phase = 0; phase < kPhases; ++phase) {
    for (size_t kind = 0; kind < kKinds; ++kind) {
      const int64_t flops = tally.flops[phase][kind];
      if (flops == 0) continue;
      totals.has_work = true;
      totals.flops_by_kind[kind] += flops;
      if (kind != kElementwise) totals.flops[phase] += flops;
    }
  }
  totals.has_run = totals.has_work || totals.calls > 0;
  return totals;
}

// A module without boundaries was called as often as the first weight in it was read. A layer that
// it applies in a loop would raise that number, so the last weight read sets a limit.
void infer_calls(const ModuleTree& tree, const std::vector<Tally>& tallies,
                 std::vector<Totals>& totals) {
  struct Ends {
    const Tally* first = nullptr;
    const Tally* last = nullptr;

    void include(const Tally* tally) {
      if (!tally || tally->reads == 0) return;
      if (!first || tally->first_read < first->first_read) first = tally;
      if (!last || tally->last_read > last->last_read) last = tally;
    }
  };
  std::vector<Ends> ends(tallies.size());
  for (auto id = static_cast<ModuleId>(tallies.size()) - 1; id > kOutside; --id) {
    if (tallies[id].calls > 0) continue;
    Ends& own = ends[id];
    own.include(&tallies[id]);
    if (!own.first) continue;
    if (tree[id].is_callable)
      totals[id].inferred_calls = std::min(own.first->reads, own.last->reads);
    ends[tree[id].parent].include(own.first);
    ends[tree[id].parent].include(own.last);
  }
}

}  // namespace

void Totals::add_work(const Totals& other) {
  if (!other.has_run && !other.has_time) return;
  has_run |= other.has_run;
  forward_flops_in_graphs += other.forward_flops_in_graphs;
  graphs.has_run |= other.graphs.has_run;
  graphs.is_unreplayed |= other.graphs.is_unreplayed;
  graphs.hides_recompute |= other.graphs.hides_recompute;
  has_work |= other.has_work;
  for (size_t phase = 0; phase < kPhases; ++phase) {
    flops[phase] += other.flops[phase];
    ms[phase] += other.ms[phase];
    ms_at_peak[phase] += other.ms_at_peak[phase];
  }
  for (size_t kind = 0; kind < kKinds; ++kind) flops_by_kind[kind] += other.flops_by_kind[kind];
  has_time |= other.has_time;
}

void Totals::add(const Totals& other) {
  add_work(other);
  graphs.hides_time |= other.graphs.hides_time;
  busy_ms += other.busy_ms;
  squared_ms += other.squared_ms;
  calls += other.calls;
  inferred_calls += other.inferred_calls;
}

const Totals& TreeTotals::operator[](ModuleId id) const {
  static const Totals empty;
  return static_cast<size_t>(id) < modules.size() ? modules[id] : empty;
}

void TreeTotals::add(const TreeTotals& more) {
  modules.resize(std::max(modules.size(), more.modules.size()));
  for (size_t id = 0; id < more.modules.size(); ++id) modules[id].add(more.modules[id]);
  other.add(more.other);
  steps += more.steps;
}

TreeTotals totals_of(const ModuleTree& tree, const StepCounts& counts, const StepTimes& times) {
  TreeTotals totals;
  totals.steps = 1;
  std::vector<Totals>& modules = totals.modules;
  modules.reserve(tree.size());
  for (const Tally& tally : counts.tallies) modules.push_back(own_work(tally));
  modules.resize(tree.size());
  for (size_t id = 0; id < counts.graphs.modules.size(); ++id) {
    modules[id].graphs = counts.graphs.modules[id];
    modules[id].forward_flops_in_graphs = modules[id].graphs.forward_flops;
    modules[id].has_run |= modules[id].graphs.has_run;
  }
  totals.other = modules[kOutside];
  infer_calls(tree, counts.tallies, modules);

  for (const auto& [id, ms] : times.module_busy_ms) modules[id].busy_ms = ms;
  for (size_t i = 0; times.segment_ms && i < times.segment_ms->size(); ++i) {
    const Segment& segment = counts.segments[i];
    if (segment.owner == kOutside) continue;
    modules[segment.owner].ms[segment.phase] += (*times.segment_ms)[i];
    modules[segment.owner].has_time = true;
  }
  for (ModuleId id = tree.size() - 1; id > kOutside; --id) {
    const auto& ms = modules[id].ms;
    if (modules[id].has_time)
      modules[id].squared_ms = std::pow(std::reduce(ms.begin(), ms.end()), 2);
    Totals& parent = modules[tree[id].parent];
    const auto models_ms = parent.ms;
    const bool has_models_ms = parent.has_time;
    parent.add_work(modules[id]);
    // The step's time by phase is the models'. An optimizer's region is no forward.
    if (tree[id].parent == kOutside && tree[id].is_region) {
      parent.ms = models_ms;
      parent.has_time = has_models_ms;
    } else if (tree[id].parent == kOutside) {
      parent.graphs.hides_time |= modules[id].graphs.hides_time;
    }
  }
  // A step has all its GPUs for its whole time. A module's time is summed over them already.
  for (double& ms : modules[kOutside].ms_at_peak) {
    ms /= static_cast<double>(std::max<size_t>(counts.gpus.count(), 1));
  }
  return totals;
}

void set_flops(Figures& figures, const Totals& totals, int64_t steps, bool elementwise) {
  figures.forward_flops = rounded_mean(totals.flops[kForward], steps);
  figures.backward_flops = rounded_mean(totals.flops[kBackward], steps);
  figures.recompute_flops = rounded_mean(totals.flops[kRecompute], steps);
  if (totals.graphs.hides_recompute) figures.recompute_flops.reset();
  const auto of_kind = [&](Kind kind) {
    return rounded_mean(totals.flops_by_kind[static_cast<size_t>(kind)], steps);
  };
  figures.flops_by_kind = {of_kind(Kind::matmul), of_kind(Kind::convolution),
                           of_kind(Kind::attention)};
  if (elementwise) figures.elementwise_flops = of_kind(Kind::elementwise);
}

void set_times(Figures& figures, const Totals& totals, int64_t steps) {
  if (!totals.has_time || totals.graphs.hides_time) return;
  const auto count = static_cast<double>(steps);
  figures.forward_ms = totals.ms[kForward] / count;
  figures.backward_ms = totals.ms[kBackward] / count;
  if (!totals.graphs.hides_recompute) figures.recompute_ms = totals.ms[kRecompute] / count;
}

void set_rates(Figures& figures, const Totals& totals, double total_ms) {
  if (total_ms <= 0) return;
  const absl::int128 model_flops = totals.flops[kForward] + totals.flops[kBackward];
  if (model_flops == 0 && totals.graphs.is_unreplayed) return;
  const bool knows_recompute = !totals.graphs.hides_recompute;
  set_tflops(figures,
             {totals.flops[kForward], totals.flops[kBackward],
              knows_recompute ? std::optional(totals.flops[kRecompute]) : std::nullopt, total_ms});

  const double model_ms = totals.ms_at_peak[kForward] + totals.ms_at_peak[kBackward];
  const double hardware_ms = model_ms + totals.ms_at_peak[kRecompute];
  if (std::isnan(hardware_ms) || model_flops == 0) return;
  figures.mfu = model_ms / total_ms;
  if (knows_recompute) figures.hfu = hardware_ms / total_ms;
}

}  // namespace flopwatch::detail
