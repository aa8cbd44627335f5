// Two levels of detail on a GPU. Times are on the virtual clock, so no test depends on the machine.
#include "tests/gpu/support.h"

namespace flopwatch::test {
namespace {

constexpr int kFirstSteps = 64;
constexpr int kLaunches = 20;
constexpr double kLaunchMs = 0.1;

bool is_traced() { return sim::cupti::status().enabled_kinds.contains(10); }

// The host is the limit, and CUPTI adds `cupti_ms` to each of its launches.
void launch_bound(double cupti_ms) {
  const double ms = kLaunchMs + (is_traced() ? cupti_ms : 0);
  for (int i = 0; i < kLaunches; ++i) {
    sim::host(ms);
    sim::launch({0.001});
  }
}

double mean_ms(std::span<const StepRecord> steps) {
  double sum = 0;
  for (const StepRecord& step : steps) sum += step.time_ms.value();
  return sum / static_cast<double>(steps.size());
}

// Results that come late would make the choice of steps depend on the collector's thread.
void step_and_wait(Scripted& run, const Scripted::Script& first, const Scripted::Script& second) {
  const bool was_traced = is_traced();
  run.step(first, second);
  if (was_traced || is_traced()) run.finish();
}

TEST(Budget, EventsTimeTheModelInAStepThatIsNotDetailed) {
  reset();
  Scripted run({.max_overhead = 1e-9});
  for (int i = 0; i < kFirstSteps; ++i) run.plain_step();
  run.finish();
  const int64_t events_before = calls_of("cudaEventRecordWithFlags") + calls_of("cudaEventRecord");
  run.plain_step();
  EXPECT_FALSE(is_traced());
  // Two for the step, and one each where the model begins and ends, and where timing does.
  EXPECT_EQ(calls_of("cudaEventRecordWithFlags") + calls_of("cudaEventRecord") - events_before, 5);
  const Report report = run.finish();

  expect_plain(run.steps.at(kFirstSteps - 1), "cupti");
  const StepRecord& last = run.steps.at(kFirstSteps);
  EXPECT_FALSE(last.is_detailed);
  EXPECT_EQ(last.timer, "events");
  EXPECT_MS(last.time_ms, 8);
  EXPECT_MS(last.roots.at(0).forward_ms, 8);
  EXPECT_MS(last.loop_ms.forward, 8);
  EXPECT_FALSE(last.blocks.at(0).forward_ms || last.busy_ms || last.device_ms.other_ops);
  EXPECT_MS(report.module("m.blocks.1").forward_ms, 5);
  EXPECT_MS(report.summary.busy_ms, 8);
  EXPECT_EQ(report.run.timer, "cupti");
}

TEST(Budget, ItHoldsWhileTheCostOfCuptiGrowsTenfold) {
  reset();
  Scripted run({});
  constexpr int kSteps = 4000;
  for (int i = 0; i < kSteps; ++i) {
    const auto work = [&] { launch_bound(0.005 * (1 + (9.0 * i / kSteps))); };
    step_and_wait(run, work, work);
  }
  const Report report = run.finish();
  const auto later = std::span(run.steps).subspan(kFirstSteps);
  EXPECT_LT(mean_ms(later), 1.01 * 2 * kLaunches * kLaunchMs);
  EXPECT_GT(std::ranges::count(later.last(kSteps / 2), true, &StepRecord::is_detailed), 3);
  for (const StepRecord& step : later) EXPECT_EQ(step.timer, step.is_detailed ? "cupti" : "events");
  EXPECT_EQ(count_warnings(report, "missing_records") + count_warnings(report, "timers_disagree"),
            0);
}

TEST(Budget, LongStepsAreAllDetailed) {
  reset();
  Scripted run({});
  for (int i = 0; i < 2 * kFirstSteps; ++i)
    step_and_wait(run, [] { sim::launch({400}); }, [] { sim::launch({600}); });
  EXPECT_EQ(run.finish().summary.detailed_steps, 2 * kFirstSteps);
}

TEST(Budget, ADetailedStepIsRightBehindOthersThatAreStillQueued) {
  reset();
  Scripted run({.max_overhead = 0.002});
  for (int i = 0; i < 10 * kFirstSteps; ++i) {
    run.plain_step();
    if (i % kFirstSteps == kFirstSteps - 1) run.finish();
  }
  int after_plain = 0;
  for (size_t i = 1; i < run.steps.size(); ++i) {
    EXPECT_MS(run.steps[i].time_ms, 8);
    if (!run.steps[i].is_detailed) continue;
    expect_plain(run.steps[i], "cupti");
    after_plain += run.steps[i - 1].is_detailed ? 0 : 1;
  }
  EXPECT_GT(after_plain, 0);
}

TEST(Budget, AnUncountedKernelStaysFlaggedWhileNobodyLooks) {
  reset();
  Scripted run({.max_overhead = 1e-9});
  for (int i = 0; i <= kFirstSteps; ++i)
    step_and_wait(run, [] { sim::launch({.ms = 1, .name = "my_gemm_kernel"}); }, [] {});
  run.finish();
  EXPECT_FALSE(run.steps.back().is_detailed);
  EXPECT_EQ(run.steps.back().flops_source, "incomplete");
}

}  // namespace
}  // namespace flopwatch::test
