// Runs in which few steps are detailed, from records that are written out here.
#include "reports/analysis/diff.h"
#include "reports/analysis/findings.h"
#include "reports/watch/run_follower.h"
#include "reports/watch/wording.h"
#include "reports/writing/csv.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

ModuleRecord& add_row(std::vector<ModuleRecord>& rows, const char* path, int64_t flops) {
  ModuleRecord& row = rows.emplace_back();
  row.path = path;
  row.forward_flops = flops;
  return row;
}

// A GPU's step of `size` x 100 GFLOP forward, in `size` x 20 ms and a wait for other ranks. Its
// products take half of its own time, and its block a fifth.
StepRecord gpu_step(int64_t number, bool is_detailed, int64_t size = 1, double waiting_ms = 0) {
  const double ms = 20 * static_cast<double>(size);
  StepRecord step = scripted_step(number, ms + waiting_ms);
  step.forward_flops *= size;
  step.loop_ms.forward = step.forward_ms = ms / 4;
  step.is_detailed = is_detailed;
  step.overhead_ms = is_detailed ? 2 : 0.1;
  step.timer = is_detailed ? "cupti" : "events";
  step.exposed_communication_ms.reset();
  ModuleRecord& model = add_row(step.roots, "dit", step.forward_flops);
  ModuleRecord& block = add_row(step.blocks, "dit.0", step.forward_flops);
  model.forward_ms = ms;
  model.backward_flops = step.backward_flops;
  if (!is_detailed) return step;
  step.busy_ms = ms;
  step.communication_ms = step.exposed_communication_ms = waiting_ms;
  step.device_ms = {.products = ms / 2, .other_ops = ms / 2, .communication = waiting_ms};
  model.product_ms = ms / 2;
  block.forward_ms = ms / 5;
  return step;
}

std::vector<StepRecord> steps_of(int64_t count, const std::function<StepRecord(int64_t)>& make) {
  std::vector<StepRecord> steps;
  for (int64_t number = 1; number <= count; ++number) steps.push_back(make(number));
  return steps;
}

// Every tenth step is five times as large. All ten of those are detailed, and two of the others.
StepRecord mixed_step(int64_t number) {
  return number % 10 == 0 ? gpu_step(number, true, 5) : gpu_step(number, number < 3);
}
constexpr double kMeanMs = (0.9 * 20) + (0.1 * 100);

TEST(Detail, GivesEachGroupItsTrueShare) {
  for (const int world_size : {1, 2}) {
    const ScratchFolder folder;
    for (int rank = 0; rank < world_size; ++rank)
      store_rank(folder.path, rank_of(rank, world_size), steps_of(100, mixed_step), false);
    const Summary summary = read(folder.path).report.summary;
    EXPECT_EQ(summary.detailed_steps, 12);
    EXPECT_NEAR(summary.busy_ms.value(), kMeanMs, 1e-9);
    EXPECT_NEAR(summary.device_ms.products.value(), kMeanMs / 2, 1e-9);
    EXPECT_NEAR(summary.overhead.value(), ((12 * 2) + (88 * 0.1)) / (100 * kMeanMs), 1e-9);
  }
}

// After 64 detailed steps, every 50th is. From then on a rank waits for 30 ms.
TEST(Detail, DoesNotLetTheFirstStepsOutweighTheLater) {
  const ScratchFolder folder;
  for (int rank = 0; rank < 2; ++rank) {
    const auto make = [&](int64_t i) {
      StepRecord step = gpu_step(i, i <= 64 || i % 50 == 0, 1, i > 64 && rank == 0 ? 30 : 0);
      if (i > 64) step.time_ms = 50;
      return step;
    };
    store_rank(folder.path, rank_of(rank, 2), steps_of(640, make), false);
  }
  const Report report = read(folder.path).report;
  EXPECT_NEAR(report.summary.exposed_communication_ms.value(), 0.9 * 30 / 2, 1e-9);
  EXPECT_NEAR(report.job.value().ranks[1].own_ms.value(), ((64 * 20) + (536 * 50)) / 600.0, 1e-9);
  EXPECT_EQ(report.job.value().straggler, 1);
}

TEST(Detail, FlagsAProductThatOnlySomeRanksList) {
  const auto rows_of = [](int64_t size) {
    std::vector<ProductRecord> rows(2);
    std::tie(rows[0].op, rows[0].shape, rows[0].flops) = std::tuple("mm", std::vector{size}, 1);
    rows[1].op = detail::kOtherProducts;
    return rows;
  };
  detail::ProductRows job;
  job.join(rows_of(8), 1);
  job.join(rows_of(8), 1);
  EXPECT_FALSE(job.may_lack_calls());
  job.join(rows_of(16), 1);
  EXPECT_TRUE(job.may_lack_calls());
}

TEST(Detail, LetsAStallStandForItselfAlone) {
  const ScratchFolder folder;
  const auto make = [](int64_t i) { return gpu_step(i, i % 100 == 0, 1, i == 500 ? 400 : 0); };
  store_rank(folder.path, rank_of(0, 1), steps_of(1000, make), false);
  EXPECT_NEAR(read(folder.path).report.summary.exposed_communication_ms.value(), 0.4, 1e-9);
}

TEST(Detail, GivesModulesTheirTimesFromTheLinesAlone) {
  const ScratchFolder folder;
  store_rank(folder.path, rank_of(0, 1), steps_of(100, mixed_step));
  const Report report = read(folder.path / "steps.jsonl").report;
  EXPECT_NEAR(report.module("dit").product_ms.value(), kMeanMs / 2, 1e-9);
  EXPECT_NEAR(report.module("dit.0").forward_ms.value(), kMeanMs / 5, 1e-9);
  EXPECT_NEAR(report.module("dit.0").tflops_model.value(), 100.0 / 4, 1e-9);
}

TEST(Detail, KeepsTheLastReportsTimesWhereTheLinesHaveNone) {
  const ScratchFolder folder;
  store_rank(folder.path, rank_of(0, 1), steps_of(9, [](int64_t i) { return gpu_step(i, false); }));
  Report last = read(folder.path).report;
  last.is_final = false;
  last.modules[0].product_ms = 0.5;
  add_row(last.modules, "dit.0", kGiga).forward_ms = 3;
  write_file(folder.path / "report.json", last.to_json());
  const Report report = read(folder.path).report;
  EXPECT_EQ(report.module("dit").forward_ms, 20);
  EXPECT_EQ(report.module("dit").product_ms, 0.5);
  EXPECT_EQ(report.module("dit.0").forward_ms, 3);
}

TEST(Detail, NeedsEveryRankAndBlamesNoneForLackingIt) {
  const ScratchFolder folder;
  for (int rank = 0; rank < 3; ++rank) {
    const auto make = [&](int64_t i) { return gpu_step(i, i <= 4 || rank == 1); };
    store_rank(folder.path, rank_of(rank, 3), steps_of(100, make), false);
  }
  const Report report = read(folder.path).report;
  EXPECT_EQ(report.summary.detailed_steps, 4);
  EXPECT_EQ(report.job.value().ranks[0].own_ms, 20);
  EXPECT_EQ(report.job.value().straggler, std::nullopt);
  EXPECT_TRUE(report.findings.empty() && report.slow_steps.empty());
  std::ostringstream csv;
  detail::write_job_csv(detail::find_run(folder.path), csv);
  const std::string text = csv.str();
  EXPECT_TRUE(
      has_text(text.substr(text.find("\n4,"), text.find("\n5,") - text.find("\n4,")), "true"));
  EXPECT_FALSE(has_text(text.substr(text.find("\n5,")), "true"));
}

TEST(Detail, MakesNoStepSlowAndStillNamesABlock) {
  detail::SlowSteps slow_steps;
  for (int64_t number = 1; number <= 5000; ++number) {
    StepRecord step = gpu_step(number, number % 250 == 0);
    if (step.is_detailed) std::tie(step.time_ms, step.overhead_ms) = std::pair(50, 30);
    if (number == 4000) std::tie(step.time_ms, step.blocks[0].forward_ms) = std::pair(250, 204);
    slow_steps.add(step);
  }
  const std::vector<SlowStep> found = slow_steps.get();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].step, 4000);
  EXPECT_EQ(found[0].cause, "dit.0");
}

// One of ten detailed steps waits 400 ms. It stands for 100 steps, and was only one.
TEST(Detail, TakesOneSlowStepForNoSteadyLoss) {
  const ScratchFolder folder;
  const auto make = [](int64_t i) { return gpu_step(i, i % 100 == 0, 1, i == 500 ? 400 : 0); };
  store_rank(folder.path, rank_of(0, 1), steps_of(1000, make), false);
  EXPECT_EQ(std::ranges::count(read(folder.path).report.findings, "exposed_communication",
                               &Finding::code),
            0);
}

// 4 ms with a deviation of 1 is known to 0.03 ms from 10,000 steps, but not from 10.
TEST(Detail, SetsTheNoiseOfABlocksTime) {
  const auto run_with = [](double block_ms, int64_t detailed_steps) {
    Report report;
    std::tie(report.summary.steps, report.summary.detailed_steps) =
        std::pair(10'000, detailed_steps);
    report.summary.time_ms = 20;
    ModuleRecord& block = add_row(report.modules, "dit.0", kGiga);
    std::tie(block.is_block, block.forward_ms, block.std_ms) = std::tuple(true, block_ms, 1);
    return report;
  };
  EXPECT_TRUE(has_text(detail::diff_of(run_with(4, 10'000), run_with(4.5, 10'000)).text, "dit.0"));
  EXPECT_FALSE(has_text(detail::diff_of(run_with(4, 10), run_with(4.5, 10)).text, "dit.0"));
}

// Rank 1 takes 30 ms longer for the same work. After 60 steps, one in 120 is detailed.
TEST(Detail, StaysInViewOfAWatcher) {
  const ScratchFolder folder;
  for (int rank = 0; rank < 2; ++rank) store_rank(folder.path, rank_of(rank, 2), {}, false);
  detail::RunFollower follower(folder.path);
  for (int64_t number = 1; number <= 400; ++number) {
    for (int rank = 0; rank < 2; ++rank) {
      StepRecord step = gpu_step(number, number <= 60 || number % 120 == 0, 1, rank == 0 ? 30 : 0);
      step.time_ms = 50;
      std::ofstream(folder.path / ("rank" + std::to_string(rank)) / "steps.jsonl", std::ios::app)
          << detail::step_line(step) << '\n';
    }
    if (number % 20 != 0) continue;
    const detail::RunView view = follower.look(0);
    EXPECT_EQ(view.recent.summary.steps, std::min<int64_t>(number, 50));
    EXPECT_EQ(view.recent.job.value().straggler, 1) << number;
    EXPECT_NEAR(view.recent.summary.device_ms.communication.value_or(0), 15, 1e-9) << number;
    EXPECT_TRUE(detail::recent_figures(view).back().starts_with("Device time")) << number;
  }
}

}  // namespace
}  // namespace flopwatch::test
