// How figures are shown, and what is no longer claimed, when FLOPs may be missing.
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "flopwatch/comparison.h"
#include "reports/analysis/diff.h"
#include "reports/analysis/figure_warnings.h"
#include "reports/analysis/findings.h"
#include "reports/html/page.h"
#include "tests/cpp/healthy_report.h"

namespace flopwatch::test {
namespace {

// A healthy run with rates, groups and ranks. FLOPs are missing in dit.blocks.5, in the small
// steps.
Report incomplete() {
  Report report = healthy();
  Summary& summary = report.summary;
  std::tie(summary.tflops_3x, summary.tflops_model, summary.mfu, summary.hfu) =
      std::tuple(11, 12, 0.13, 0.14);
  summary.tokens_per_s = 15;
  summary.wall = {.tflops_model = 16, .mfu = 0.17, .tokens_per_s = 18, .samples_per_s = {}};
  for (ModuleRecord& module : report.modules)
    std::tie(module.tflops_3x, module.tflops_model, module.mfu) = std::tuple(21, 22, 0.23);
  report.groups = {{{"dit"}, 10, kGiga, 50, 1, 31, 0.32, "incomplete"},
                   {{"dit"}, 10, 3 * kGiga, 150, 1, 33, 0.34}};
  RankRecord rank;
  std::tie(rank.steps, rank.tflops_model, rank.mfu) = std::tuple(20, 41, 0.42);
  report.job = Job{43, 44, std::nullopt, {rank}};
  summary.flops_source = report.modules[0].flops_source = report.modules[6].flops_source =
      "incomplete";
  return report;
}

std::string page_of(const detail::Run& run) {
  std::ostringstream page;
  detail::write_html(run, page);
  return page.str();
}

// With one space between cells.
std::string squeezed(const std::string& text) {
  return absl::StrJoin(absl::StrSplit(text, ' ', absl::SkipEmpty()), " ");
}

TEST(LowerBounds, AreMarkedInTheTableAndItsFacts) {
  const std::string text = squeezed(testing::PrintToString(incomplete()));
  for (const char* part : {
           "\ndit.blocks.0-4 (mean) 0 1.00 G 2.00 G 2.00 4.00 0.500 0.500 23.0%\n",
           "\ndit.blocks.5 0 ≥1.00 G ≥2.00 G 2.00 4.00 ≥21.0 ≥22.0 ≥23.0%\n",
           "\nvae 0 1.00 G 0 3.00 0 21.0 22.0 23.0%\n",
           "\nwhole step ≥12.0 G ≥24.0 G - - ≥11.0 ≥12.0 ≥13.0%\n",
           "By kind: matmul ≥0,",
           "wall clock: 18.0 tokens/s, 102 ms a step, ≥16.0 TFLOPS model, MFU ≥17.0%",
           "from ≥1.00 G forward FLOPs in 50.0 ms to 3.00 G forward",
           "Per device: ≥43.0 TFLOPS 3x, ≥44.0 TFLOPS model",
           "MFU: ≥13.0%, HFU: ≥14.0%",
           "\n0 20 ≥0 ≥0 - - - ≥41.0 ≥42.0% ",
       })
    EXPECT_TRUE(has_text(text, part));
  EXPECT_TRUE(has_text(squeezed(incomplete().tree()), " blocks.5 Block 0 - ≥1.00 G ≥2.00 G"));
}

TEST(LowerBounds, MarkBlocksThatShareARow) {
  Report report = incomplete();
  for (ModuleRecord& module : report.modules) module.flops_source = "incomplete";
  EXPECT_TRUE(has_text(squeezed(testing::PrintToString(report)),
                       "0-11 (mean) 0 ≥1.00 G ≥2.00 G 2.00 4.00 ≥0.500 ≥0.500 ≥23.0%\n"));
}

TEST(LowerBounds, KeepColumnsAligned) {
  const std::string text = testing::PrintToString(incomplete());
  ASSERT_TRUE(has_text(text, "≥"));
  const std::vector<std::string> lines = absl::StrSplit(
      absl::StrReplaceAll(text.substr(0, text.find("\nFLOPs per")), {{"≥", ">"}}), '\n');
  // The first line of the headings has nothing above "MFU".
  for (const std::string& line : std::span(lines).subspan(3))
    EXPECT_EQ(line.size(), lines[3].size()) << text;
}

TEST(LowerBounds, AreMarkedInTheLiveLine) {
  const Report report = incomplete();
  StepRecord step = scripted_step(1, 100);
  std::tie(step.tflops_3x, step.tflops_model, step.tflops_hardware, step.recompute_flops) =
      std::tuple(1, 2, 3, kGiga);
  EXPECT_FALSE(has_text(testing::PrintToString(step), "≥"));
  step.flops_source = "incomplete";
  step.roots = {report.modules.front(), report.modules.back()};
  EXPECT_EQ(testing::PrintToString(step),
            "step 1 | rank 0 | 100 ms | dit ≥0.003 TFLOP 78.0 ms ≥22.0 TFLOPS | vae 0.001 TFLOP "
            "3.00 ms 22.0 TFLOPS | TFLOPS 3x ≥1.00 model ≥2.00 "
            "hardware ≥3.00 (incomplete) | MFU ≥3.0%");
  step.parts = {report.modules.front()};
  step.blocks = {report.modules[5], report.modules[6]};
  const std::string line = testing::PrintToString(step);
  EXPECT_TRUE(has_text(line, "| dit ≥0.003 TFLOP 78.0 ms ≥22.0 TFLOPS | vae 0.001 TFLOP"));
  EXPECT_TRUE(has_text(line, "2 dit blocks ≥0.003 TFLOP 6.00 ms ≥0.500 TFLOPS"));
}

TEST(LowerBounds, AreMarkedOnThePageAndInItsChart) {
  detail::Run run{incomplete(), {}};
  StepRecord step = scripted_step(1, 100);
  run.series.add(detail::record_of(detail::SummedStep::of(step)));
  EXPECT_FALSE(has_text(page_of(run), "TFLOPS model (≥"));
  std::tie(step.step, step.flops_source) = std::pair(2, "incomplete");
  run.series.add(detail::record_of(detail::SummedStep::of(step)));
  const std::string page = page_of(run);
  for (const char* part :
       {"<b>≥11.0</b>", "<b>≥12.0</b>", "<b>≥44.0</b>", "<b>≥13.0%</b>", "<b>18.0</b>",
        "TFLOPS model (≥", "step 1: 3.00<", "step 2: ≥3.00<", "step 2: 100<", ">≥31.0<", ">≥32.0%<",
        ">33.0<", ">≥41.0<", ">≥42.0%<", R"(<td data-value="21">≥21.0<)", ">21.0<", ">≥2.00 G<",
        ">≥23.0%<", ">23.0%<"})
    EXPECT_TRUE(has_text(page, part));
}

TEST(LowerBounds, AreMarkedInAComparison) {
  Comparison comparison;
  for (const char* source : {"observed", "incomplete"}) {
    VariantResult& variant = comparison.variants.emplace_back();
    std::tie(variant.flops_source, variant.tflops_model, variant.mfu, variant.speedup) =
        std::tuple(source, 1, 0.02, 3);
  }
  EXPECT_TRUE(has_text(comparison.to_markdown(), "| 1.00 | 2.0% | 3.00x |"));
  EXPECT_TRUE(has_text(comparison.to_markdown(), "| ≥1.00 | ≥2.0% | 3.00x |"));
}

TEST(LowerBounds, GiveNoChangeOfRateOrWorkInADiff) {
  Report before = incomplete();
  before.summary.flops_source = "observed";
  before.summary.forward_flops *= 2;
  before.summary.tflops_model = 24;
  // Without its missing FLOPs, B's large group looks like A's small one.
  before.groups[0].forward_flops = 3 * kGiga;
  before.groups[1].forward_flops = 9 * kGiga;
  const detail::Difference difference = detail::diff_of(before, incomplete());
  EXPECT_TRUE(has_text(squeezed(difference.text), "TFLOPS model 24.0 ≥12.0 -\n"));
  EXPECT_TRUE(has_text(difference.text, "Note: FLOPs may be missing in B,"));
  EXPECT_FALSE(has_text(difference.text, "different work"));
  EXPECT_EQ(difference.slowdown_percent, 0);

  const std::string of_both = detail::diff_of(incomplete(), incomplete()).text;
  EXPECT_TRUE(has_text(of_both, "Note: FLOPs may be missing in A and B,"));
  EXPECT_TRUE(has_text(of_both, "compares like with like"));
  Report lacks_more = incomplete();
  lacks_more.uncounted = {{"a::b", 2}};
  EXPECT_FALSE(has_text(detail::diff_of(incomplete(), lacks_more).text, "like with like"));
}

TEST(LowerBounds, GiveNoFindingThatMissingFlopsCouldCause) {
  Report report = healthy();
  report.modules[6].forward_ms = 8;
  report.modules.back().forward_ms = 20.4;
  EXPECT_EQ(detail::findings_of(report).size(), 2);
  for (ModuleRecord& module : report.modules) module.flops_source = "incomplete";
  EXPECT_TRUE(detail::findings_of(report).empty());
}

TEST(LowerBounds, GiveNoNoteThatMissingFlopsCouldCause) {
  Report report = healthy();
  std::tie(report.summary.tflops_3x, report.summary.tflops_model) = std::pair(3, 2);
  report.modules.front().execution = Execution::eager;
  report.modules.front().forward_flops = 12 * kGiga;
  report.modules.back().execution = Execution::compiled;
  EXPECT_EQ(detail::figure_warnings(report, {}).size(), 2);
  report.summary.flops_source = "incomplete";
  EXPECT_TRUE(detail::figure_warnings(report, {}).empty());
}

TEST(LowerBounds, AreExplainedByTheFindingOnUncountedOps) {
  for (auto [report, text] :
       {std::pair(incomplete(), "are lower bounds (≥): a::b (up to 2 a step)"),
        std::pair(healthy(), "may be too low: a::b (up to 2 a step)")}) {
    report.uncounted = {{"a::b", 2}};
    EXPECT_TRUE(has_text(detail::findings_of(report).at(0).message, text));
  }
}

}  // namespace
}  // namespace flopwatch::test
