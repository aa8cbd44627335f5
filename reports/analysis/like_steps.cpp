#include "reports/analysis/like_steps.h"

#include "reports/figures.h"

namespace flopwatch::detail {
namespace {

std::vector<LikeSteps> pairs_at(int coarseness, const Report& before, const Report& after,
                                TimesOf times_of) {
  std::map<std::pair<std::vector<std::string>, int64_t>, LikeSteps> bins;
  for (const auto& [report, side] :
       {std::pair(&before, &LikeSteps::before), std::pair(&after, &LikeSteps::after)}) {
    for (const StepGroup& group : report->groups) {
      if (group.steps == 0 || group.steps > INT32_MAX) continue;
      LikeSteps& bin = bins[{group.models, bin_of(group.forward_flops, coarseness)}];
      (bin.*side).add(times_of(group));
    }
  }
  std::vector<LikeSteps> pairs;
  for (const auto& [key, bin] : bins) {
    if (bin.before.mean.get() > 0 && bin.after.mean.get() > 0) pairs.push_back(bin);
  }
  return pairs;
}

absl::int128 parameters_at_work(const Report& report) {
  absl::int128 parameters = 0;
  for (const ModuleRecord& module : report.modules) {
    if (module.depth == 0 && module.forward_flops > 0) parameters += module.parameters;
  }
  return parameters;
}

bool lack_the_same_flops(const Report& before, const Report& after) {
  if (is_incomplete(before.summary) != is_incomplete(after.summary)) return false;
  return !is_incomplete(before.summary) || std::ranges::equal(before.uncounted, after.uncounted, {},
                                                              &UncountedOp::op, &UncountedOp::op);
}

}  // namespace

Spread step_times_of(const StepGroup& group) {
  return Spread::of(group.time_ms, group.std_ms, group.steps);
}

Spread wall_times_of(const StepGroup& group) {
  return Spread::of(group.wall_ms, group.wall_std_ms, group.steps);
}

std::vector<LikeSteps> like_steps_of(const Report& before, const Report& after, TimesOf times_of) {
  if (std::max(before.groups.size(), after.groups.size()) < 2) return {};
  // A larger model's small batches would pass for a smaller one's large batches.
  if (parameters_at_work(before) != parameters_at_work(after)) return {};
  // With FLOPs missing on one side, its large batches would pass for the other's small ones.
  if (!lack_the_same_flops(before, after)) return {};
  const double all =
      static_cast<double>(before.summary.steps) + static_cast<double>(after.summary.steps);
  for (int coarseness = 0; coarseness <= kOctaveBins; ++coarseness) {
    std::vector<LikeSteps> pairs = pairs_at(coarseness, before, after, times_of);
    int64_t covered = 0;
    for (const LikeSteps& pair : pairs) covered += pair.before.mean.count + pair.after.mean.count;
    if (static_cast<double>(covered) >= 0.9 * all) return pairs;
  }
  return pairs_at(0, before, after, times_of);
}

}  // namespace flopwatch::detail
