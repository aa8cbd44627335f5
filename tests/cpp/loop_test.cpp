// What the loop was doing, through the guards of C++, and steps of mixed sizes.
#include <random>
#include <thread>

#include "profiler/steps/stretch.h"
#include "reports/analysis/diff.h"
#include "reports/sums/run_sums.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kTowerLayer = int64_t{2} * 5 * 8 * 8;

// Two blocks of two layers.
struct LoopTower : nn::Module {
  LoopTower() {
    const auto layer = [] { return nn::Linear(nn::LinearOptions(8, 8).bias(false)); };
    for (int i = 0; i < 2; ++i) blocks->push_back(nn::Sequential(layer(), layer()));
  }

  Tensor forward(Tensor x) {
    for (const auto& block : *blocks) x = block->as<nn::Sequential>()->forward(x);
    return x;
  }

  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
};

struct LoopWrapper : nn::Module {
  LoopWrapper() {
    for (Tensor& weight : encoder->parameters()) weight.requires_grad_(false);
  }

  Tensor forward(const Tensor& x) { return dit->forward(encoder->forward(x)).sum(); }

  std::shared_ptr<LoopTower> encoder = register_module("encoder", std::make_shared<LoopTower>());
  std::shared_ptr<LoopTower> dit = register_module("dit", std::make_shared<LoopTower>());
};

TEST(Loop, KeepsValidationSavingAndTheOptimizerApart) {
  LoopWrapper model;
  const Tensor x = torch::ones({5, 8});
  std::vector<StepRecord> steps;
  Profiler profiler;
  profiler.attach("m", model);
  profiler.on_step([&](const StepRecord& step) { steps.push_back(step); });
  const auto wait_in = [&](const char* name, int ms) {
    const ActivityGuard activity = profiler.activity(name);
    std::this_thread::sleep_for(milliseconds(ms));
  };
  const auto validate = [&] {
    const ActivityGuard evaluation = profiler.activity("eval");
    const torch::NoGradGuard no_grad;
    for (int i = 0; i < 3; ++i) model.forward(x);
    std::this_thread::sleep_for(milliseconds(30));
  };
  for (int i = 0; i < 4; ++i) {
    if (i == 1) validate();
    if (i == 3) wait_in("save", 20);
    const StepGuard step = profiler.step();
    wait_in("data", 10);
    const Tensor loss = model.forward(x);
    if (i == 2) validate();
    loss.backward();
    const ModuleScope optimizer("optimizer");
    const torch::NoGradGuard no_grad;
    const Tensor weight = model.dit->parameters()[0];
    weight.grad().mm(weight);
  }

  ASSERT_EQ(steps.size(), 4);
  for (const StepRecord& step : steps) {
    const bool has_validated = step.step == 2 || step.step == 3;
    const LoopTimes& loop = step.loop_ms;
    EXPECT_EQ(
        std::tuple(step.forward_flops, step.backward_flops, step.optimizer_flops, step.eval_flops),
        std::tuple(8 * kTowerLayer, 7 * kTowerLayer, 2 * 8 * 8 * 8,
                   has_validated ? 24 * kTowerLayer : 0));
    ASSERT_EQ(step.parts.size(), 2);
    EXPECT_EQ(step.parts[1].backward_flops, 7 * kTowerLayer);
    EXPECT_EQ(step.parts[1].calls, 1);
    EXPECT_GT(std::min({step.parts[0].forward_ms, step.parts[1].backward_ms, loop.optimizer}), 0);
    EXPECT_GE(loop.data, 10);
    EXPECT_GE(std::min(loop.eval.value_or(0), step.gap_ms.value_or(0)), has_validated ? 30 : 0);
    EXPECT_EQ(loop.save >= 20, step.step == 4);
    double sum = loop.other.value_or(-1e9);
    for (const auto& key : detail::kLoopKeys) sum += (loop.*key.ms).value_or(-1e9);
    EXPECT_NEAR(sum, step.time_ms.value_or(0) + step.gap_ms.value_or(0), 1e-6);
  }
}

TEST(Loop, CountsWorkBetweenStepsAndNamesKindsAndPlaces) {
  LoopWrapper model;
  const Tensor x = torch::ones({5, 8});
  Profiler profiler;
  profiler.attach("m", model);
  for (int i = 0; i < 7; ++i) {
    {
      const StepGuard step = i % 3 == 0 ? profiler.step("rare") : profiler.step();
      model.forward(x).backward();
      std::this_thread::sleep_for(milliseconds(40));
    }
    const torch::NoGradGuard no_grad;
    model.forward(x);
  }
  const Report report = profiler.report();

  EXPECT_EQ(report.summary.eval_flops, 8 * kTowerLayer);
  ASSERT_EQ(report.kinds.size(), 2);
  EXPECT_EQ(std::pair(report.kinds[0].kind, report.kinds[0].steps),
            std::pair(std::string("m.dit"), int64_t{4}));
  EXPECT_EQ(std::pair(report.kinds[1].kind, report.kinds[1].steps),
            std::pair(std::string("rare"), int64_t{2}));
  ASSERT_FALSE(report.sites.empty());
  EXPECT_EQ(report.sites[0].function, "after backward");
  EXPECT_GE(report.sites[0].ms, 40);
  const Totals totals = report.totals.value_or(Totals{});
  EXPECT_EQ(totals.flops, 7 * (8 + 7 + 8) * kTowerLayer);
  EXPECT_GE(totals.ms.steady, 6 * 40);
  EXPECT_NEAR(totals.ms.start_up + totals.ms.warmup + totals.ms.steady + totals.ms.shut_down,
              totals.wall_ms, 1e-3);
  EXPECT_TRUE(fails_with([&] { const auto step = profiler.step(""); }, "kind"));
}

TEST(Loop, RefusesAnUnknownActivityOrPart) {
  const LoopWrapper model;
  Profiler profiler({.parts = {"vae"}});
  profiler.attach("m", model);
  EXPECT_TRUE(fails_with([&] { const auto guard = profiler.activity("load"); },
                         R"("data", "eval" or "save")"));
  EXPECT_TRUE(fails_with([&] { const auto step = profiler.step(); }, R"("m.encoder")"));
}

// The host loads data for 50 ms and then saves for 5, while the device is busy until 20 ms before
// the next step.
TEST(Loop, GivesAnActivityOnlyTheTimeThatTheDeviceWaited) {
  constexpr auto kData = static_cast<size_t>(detail::LoopActivity::data);
  constexpr auto kSave = static_cast<size_t>(detail::LoopActivity::save);
  detail::HostGap gap;
  gap.to.now += milliseconds(55);
  gap.to.spent[kData] = milliseconds(50);
  gap.to.last_end[kData] += milliseconds(50);
  gap.to.spent[kSave] = milliseconds(5);
  gap.to.last_end[kSave] = gap.to.now;
  EXPECT_EQ(std::pair(gap.within(20)[kData], gap.within(20)[kSave]), std::pair(15.0, 5.0));
  EXPECT_EQ(gap.within(0), detail::ActivityTimes{});
}

// A hundred steps, whose time follows their size with a noise of 5%.
Report mixed_run(std::mt19937& random, int sizes, double slowdown) {
  std::lognormal_distribution<double> noise(0, 0.05);
  detail::RunSums sums;
  for (int64_t i = 1; i <= 100; ++i) {
    const double size = std::pow(16.0, static_cast<double>(random() % sizes) / (sizes - 1));
    StepRecord step = scripted_step(i, 100 * size * slowdown * noise(random));
    step.forward_flops = static_cast<int64_t>(size * kGiga);
    sums.add(Status::ok, detail::Sums::of(step), detail::ModelNames({"dit"}));
  }
  Report report;
  report.summary = sums.summary();
  report.groups = sums.step_groups();
  return report;
}

// B's small batches have the FLOPs of A's large ones, and are no like steps.
TEST(Groups, AreNotPairedAcrossModelsOfDifferentSizes) {
  const auto run_with_layers = [](int64_t layers) {
    Report report;
    for (const int64_t batch : {1, 2, 4}) {
      const int64_t work = layers * batch;
      report.groups.push_back({{"dit"}, 30, work * kGiga, static_cast<double>(work), 0.01, {}, {}});
    }
    report.summary.steps = 90;
    report.summary.time_ms = static_cast<double>(layers) * 7 / 3;
    report.summary.time_stats_ms = TimeStats{.std = 1};
    ModuleRecord& model = report.modules.emplace_back();
    model.forward_flops = report.summary.forward_flops = layers * kGiga;
    model.parameters = layers;
    return report;
  };
  const auto difference = detail::diff_of(run_with_layers(2), run_with_layers(4));
  EXPECT_NEAR(difference.slowdown_percent, 100, 1e-6);
  EXPECT_TRUE(has_text(difference.text, "the FLOPs changed"));
}

TEST(Groups, LetDiffSeeASlowdownOfMixedStepsAndNoFalseOne) {
  constexpr int kPairs = 300;
  for (const int sizes : {3, 12, 1000}) {
    std::mt19937 random(sizes);
    int caught = 0;
    int false_alarms = 0;
    for (int i = 0; i < kPairs; ++i) {
      const Report before = mixed_run(random, sizes, 1);
      ASSERT_LE(before.groups.size(), 16);
      // The first fails as `--fail-above 0` would, and the second as `--fail-above 5`.
      false_alarms +=
          detail::diff_of(before, mixed_run(random, sizes, 1)).slowdown_percent > 0 ? 1 : 0;
      caught += detail::diff_of(before, mixed_run(random, sizes, 1.1)).slowdown_percent > 5 ? 1 : 0;
    }
    RecordProperty("caught and false, of " + std::to_string(sizes),
                   std::to_string(caught) + " " + std::to_string(false_alarms));
    EXPECT_LE(false_alarms, kPairs / 100) << sizes;
    EXPECT_GE(caught, kPairs * 95 / 100) << sizes;
  }
}

}  // namespace
}  // namespace flopwatch::test
