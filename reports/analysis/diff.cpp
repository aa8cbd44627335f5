#include "reports/analysis/diff.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "reports/analysis/change.h"
#include "reports/analysis/waterfall.h"
#include "reports/figures.h"
#include "reports/text/bounds.h"
#include "reports/text/text_table.h"

namespace flopwatch::detail {
namespace {

Sample step_sample(const Summary& summary) {
  const auto& stats = summary.time_stats_ms;
  return {summary.time_ms.value(), stats ? std::optional(stats->std) : std::nullopt, summary.steps};
}

std::string signed_percent(double before, double after) {
  return before > 0 ? absl::StrFormat("%+.1f%%", 100 * ((after / before) - 1)) : "-";
}

Row row_of(const Change& change) {
  std::string verdict = change.after > change.before ? "slower" : "faster";
  if (change.is_noise() || change.after == change.before) verdict = "within the noise";
  if (!change.margin) verdict = "too few steps to know the noise";
  return {shortened(change.name, 30),
          decimal(change.before),
          decimal(change.after),
          signed_percent(change.before, change.after),
          change.margin && change.before > 0 ? "± " + percent(*change.margin / change.before) : "",
          verdict};
}

std::vector<Change> block_changes(const Report& before, const Report& after) {
  constexpr size_t kShown = 5;
  absl::flat_hash_map<std::string, Sample> earlier;
  for (const ModuleRecord& block : before.modules) {
    if (const auto ms = time_of(block))
      earlier.emplace(block.path,
                      Sample{*ms, block.std_ms, steps_with_block_times(before.summary)});
  }
  std::vector<Change> changes;
  const ShortNames names(models_of(after));
  for (const ModuleRecord& block : after.modules) {
    const auto found = earlier.find(block.path);
    const auto ms = time_of(block);
    if (!block.is_block || !ms || found == earlier.end()) continue;
    Change change = change_of(names.of(block) + " ms", found->second,
                              {*ms, block.std_ms, steps_with_block_times(after.summary)});
    if (!change.is_noise() && change.after != change.before) changes.push_back(std::move(change));
  }
  std::ranges::stable_sort(changes, std::greater(),
                           [](const Change& each) { return std::abs(each.after - each.before); });
  changes.resize(std::min(changes.size(), kShown));
  return changes;
}

// Otherwise time would seem to move between parts that only one of the runs tells apart.
bool are_split_alike(const Waterfall& before, const Waterfall& after) {
  return before.has_products == after.has_products && before.has_idle == after.has_idle &&
         before.has_queued == after.has_queued && before.is_incomplete == after.is_incomplete &&
         before.is_coarse == after.is_coarse;
}

// The parts have no deviations of their own, so a move must exceed the whole step's noise. But a
// real change may be spread over parts that each stay below that, and then its larger ones count.
double least_move_ms(const Change& step) {
  const double noise_ms = step.margin.value_or(0);
  return step.is_noise() ? noise_ms : std::min(noise_ms, std::abs(step.after - step.before) / 5);
}

// The gap has no deviation either, so only a large change counts.
std::optional<double> large_change_of_gap(const Summary& before, const Summary& after) {
  if (!before.gap_ms || !after.gap_ms) return std::nullopt;
  const double ms = std::abs(*after.gap_ms - *before.gap_ms);
  const bool is_large = ms > std::max(1.0, 0.05 * (before.time_ms.value() + *before.gap_ms));
  return is_large ? std::optional(ms) : std::nullopt;
}

std::string note_on_gap(const Summary& before, const Summary& after) {
  if (!large_change_of_gap(before, after)) return "";
  const double was = before.time_ms.value() + before.gap_ms.value();
  const double is = after.time_ms.value() + after.gap_ms.value();
  return wrapped(absl::StrCat("Note: with its gap, a step went from ", decimal(was), " to ",
                              decimal(is), " ms (", signed_percent(was, is),
                              "). The first row and --fail-above leave the gap out."));
}

std::vector<Row> rows_of_moves(const Waterfall& before, const Waterfall& after, double noise_ms) {
  constexpr size_t kShown = 5;
  const double least_ms = std::max(noise_ms, 0.01 * before.period_ms);
  const std::vector<Portion> was = before.portions(), is = after.portions();
  const auto size_of = [](const Change& move) { return std::abs(move.after - move.before); };
  std::vector<Change> moves;
  for (size_t i = 0; i < was.size(); ++i) {
    Change move{was[i].name + " ms", was[i].ms, is[i].ms, std::nullopt};
    if (size_of(move) > least_ms) moves.push_back(std::move(move));
  }
  std::ranges::stable_sort(moves, std::greater(), size_of);
  moves.resize(std::min(moves.size(), kShown));
  std::vector<Row> rows;
  rows.reserve(moves.size());
  for (const Change& move : moves) {
    rows.push_back({move.name, decimal(move.before), decimal(move.after),
                    signed_percent(move.before, move.after), "",
                    absl::StrCat(move.after > move.before ? "+" : "-", decimal(size_of(move)),
                                 " ms", rows.empty() ? ", which moved most" : "")});
  }
  return rows;
}

// A lower bound says nothing of how the work or a rate has changed.
bool are_complete(const Summary& before, const Summary& after) {
  return !is_incomplete(before) && !is_incomplete(after);
}

std::string notes_on_work(const Report& before, const Report& after) {
  std::string text;
  const Summary &a = before.summary, &b = after.summary;
  if (!are_complete(a, b)) return text;
  const std::tuple<const char*, int64_t, int64_t> phases[] = {
      {"forward", a.forward_flops, b.forward_flops},
      {"backward", a.backward_flops, b.backward_flops},
      {"recompute", a.recompute_flops.value_or(b.recompute_flops.value_or(0)),
       b.recompute_flops.value_or(a.recompute_flops.value_or(0))}};
  for (const auto& [phase, was, is] : phases) {
    if (was == is) continue;
    text += wrapped(absl::StrCat("Note: the FLOPs changed, so the runs do different work: ", phase,
                                 " from ", grouped(was), " to ", grouped(is)));
  }
  return text;
}

std::string note_on_missing_flops(const Summary& before, const Summary& after) {
  if (are_complete(before, after)) return "";
  const char* runs = "A and B";
  if (!is_incomplete(after)) runs = "A";
  if (!is_incomplete(before)) runs = "B";
  return wrapped(absl::StrCat("Note: FLOPs may be missing in ", runs,
                              ", so only times are compared. A rate with ", kAtLeast,
                              " is a lower bound."));
}

std::string note_on_launch_times(const Report& before, const Report& after) {
  if (!has_launch_times(before) && !has_launch_times(after)) return "";
  const char* runs = "A and B";
  if (!has_launch_times(after)) runs = "A";
  if (!has_launch_times(before)) runs = "B";
  return wrapped(absl::StrCat("Note: in ", runs, ", ", kLaunchTimes, "."));
}

std::vector<Row> rows_of_means(const Summary& before, const Summary& after) {
  std::vector<Row> rows;
  if (before.gap_ms && after.gap_ms) {
    rows.push_back({"gap ms", decimal(before.gap_ms), decimal(after.gap_ms),
                    signed_percent(*before.gap_ms, *after.gap_ms)});
  }
  for (const auto& [name, rate] : {std::pair("TFLOPS 3x", &Figures::tflops_3x),
                                   std::pair("TFLOPS model", &Figures::tflops_model)}) {
    const std::optional<double> was = before.*rate, is = after.*rate;
    if (!was || !is) continue;
    rows.push_back({name, bounded(before, decimal(was)), bounded(after, decimal(is)),
                    are_complete(before, after) ? signed_percent(*was, *is) : "-"});
  }
  return rows;
}

std::string note_on_groups(const std::vector<LikeSteps>& pairs, const Report& before,
                           const Report& after) {
  int64_t steps_before = 0;
  int64_t steps_after = 0;
  for (const LikeSteps& pair : pairs) {
    steps_before += pair.before.mean.count;
    steps_after += pair.after.mean.count;
  }
  const bool are_most_alike =
      static_cast<double>(steps_before) >= 0.8 * static_cast<double>(before.summary.steps) &&
      static_cast<double>(steps_after) >= 0.8 * static_cast<double>(after.summary.steps);
  return (are_most_alike ? "" : notes_on_work(before, after)) +
         wrapped(absl::StrFormat("Note: steps differ in size, so \"step ms\" compares like with "
                                 "like: %d of A's %d steps and "
                                 "%d of B's %d. The other rows are means over each run's own mix.",
                                 steps_before, before.summary.steps, steps_after,
                                 after.summary.steps));
}

std::string note_on_machines(const Report& before, const Report& after) {
  const auto machine_of = [](const RunInfo& run) {
    return absl::StrCat(run.world_size, " x ", run.device_name.value_or(run.device));
  };
  if (machine_of(before.run) == machine_of(after.run)) return "";
  return wrapped(absl::StrCat("Note: A ran on ", machine_of(before.run), ", and B on ",
                              machine_of(after.run)));
}

std::string note_on_threads(const RunInfo& before, const RunInfo& after) {
  if (!before.threads || !after.threads || before.threads == after.threads) return "";
  return wrapped(absl::StrCat("Note: torch's intra-op threads changed from ", *before.threads,
                              " to ", *after.threads));
}

}  // namespace

Difference diff_of(const Report& before, const Report& after) {
  const bool are_mixed = std::max(before.groups.size(), after.groups.size()) > 1;
  const std::vector<LikeSteps> pairs =
      are_mixed ? like_steps_of(before, after) : std::vector<LikeSteps>();
  const Change step =
      pairs.empty() ? change_of("step ms", step_sample(before.summary), step_sample(after.summary))
                    : change_of(pairs);
  std::vector<Row> rows = {{"", "A", "B", "change", "noise", ""}, {}, row_of(step)};
  std::ranges::move(rows_of_means(before.summary, after.summary), std::back_inserter(rows));
  std::string note_on_parts;
  const double noise_ms =
      std::min(least_move_ms(step),
               large_change_of_gap(before.summary, after.summary).value_or(INFINITY) / 2);
  const bool is_coarse = !before.summary.cells_ms || !after.summary.cells_ms;
  if (const auto was = waterfall_of(before, is_coarse), is = waterfall_of(after, is_coarse);
      was && is) {
    if (!are_split_alike(*was, *is)) {
      note_on_parts = wrapped(
          "Note: the waterfalls are not compared, as the runs differ in what was timed or "
          "counted.");
    } else if (auto moves = rows_of_moves(*was, *is, noise_ms); !moves.empty()) {
      rows.emplace_back();
      std::ranges::move(moves, std::back_inserter(rows));
    }
  }
  const std::vector<Change> blocks = block_changes(before, after);
  if (!blocks.empty()) rows.emplace_back();
  for (const Change& block : blocks) rows.push_back(row_of(block));

  Difference difference{
      aligned(rows, 1, /*ends_in_text=*/true) + note_on_gap(before.summary, after.summary) +
      (pairs.empty() ? notes_on_work(before, after) : note_on_groups(pairs, before, after)) +
      note_on_missing_flops(before.summary, after.summary) + note_on_machines(before, after) +
      note_on_launch_times(before, after) + note_on_threads(before.run, after.run) + note_on_parts};
  if (!step.is_noise() && step.before > 0)
    difference.slowdown_percent = 100 * ((step.after / step.before) - 1);
  return difference;
}

}  // namespace flopwatch::detail
