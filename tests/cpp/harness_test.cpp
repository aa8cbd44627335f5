// run_benchmark, under Google Benchmark's own runner.
#include <thread>

#include "flopwatch/bench.h"
#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

using std::chrono::milliseconds;

struct KeepingReporter : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override { run = runs.at(0); }
  Run run;
};

// Three iterations, after two steps of warm-up.
auto run_of(const std::function<void(benchmark::State&, StepGuard&)>& step, int threads = 1) {
  benchmark::RegisterBenchmark("step",
                               [&](benchmark::State& state) {
                                 Profiler profiler({.warmup_steps = 2});
                                 run_benchmark(state, profiler,
                                               [&](StepGuard& guard) { step(state, guard); });
                               })
      ->Iterations(3)
      ->Threads(threads);
  KeepingReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter, "step");
  benchmark::ClearRegisteredBenchmarks();
  return reporter.run;
}

TEST(Harness, GivesGoogleBenchmarkItsCounters) {
  int64_t steps = 0;
  const auto counters = run_of([&](benchmark::State&, StepGuard& step) {
                          add_flops(100 * ++steps);
                          step.add_tokens(60);
                          step.add_samples(2);
                        }).counters;
  EXPECT_EQ(counters.at("forward_flops").value, (300 + 400 + 500) / 3);
  EXPECT_GT(counters.at("tflops_model").value, 0);
  EXPECT_FALSE(counters.contains("tflops_3x"));
  EXPECT_EQ(counters.at("incomplete").value, 0);
  EXPECT_NEAR(counters.at("tokens_per_s").value / counters.at("samples_per_s").value, 30, 1e-6);
}

TEST(Harness, SaysWhenFlopsAreMissing) {
  const Tensor sparse = torch::eye(2).to_sparse();
  const auto run = run_of([&](benchmark::State&, StepGuard&) { sparse.mm(torch::ones({2, 2})); });
  EXPECT_EQ(run.counters.at("incomplete").value, 1);
}

TEST(Harness, LeavesOutPausesAndTheWarmUp) {
  const Tensor x = torch::ones({2, 2});
  int steps = 0;
  const auto run = run_of([&](benchmark::State& state, StepGuard& step) {
    state.PauseTiming();
    x.mm(x);
    std::this_thread::sleep_for(milliseconds(100));
    state.ResumeTiming();
    x.mm(x);
    std::this_thread::sleep_for(milliseconds(++steps == 1 ? 300 : 10));
    step.add_samples(1);
  });
  EXPECT_EQ(run.counters.at("forward_flops").value, 2 * 2 * 2 * 2);
  for (const double seconds :
       {run.real_accumulated_time / 3, 1 / run.counters.at("samples_per_s").value}) {
    EXPECT_GE(seconds, 0.009);
    EXPECT_LT(seconds, 0.1);
  }
}

TEST(Harness, RefusesSeveralThreads) {
  std::atomic<int> steps = 0;
  const auto run = run_of([&](benchmark::State&, StepGuard&) { ++steps; }, /*threads=*/2);
  std::ostringstream text;
  benchmark::ConsoleReporter console;
  console.SetOutputStream(&text);
  console.ReportRuns({run});
  EXPECT_TRUE(has_text(text.str(), "use Threads(1)"));
  EXPECT_EQ(steps, 0);
}

}  // namespace
}  // namespace flopwatch::test
