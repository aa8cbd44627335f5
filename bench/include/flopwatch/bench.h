// Runs a training step under Google Benchmark. Link benchmark::benchmark to use this header.
//
//   void train_dit(benchmark::State& state) {
//     flopwatch::Profiler profiler;
//     profiler.attach(*dit);
//     flopwatch::run_benchmark(state, profiler, [&](flopwatch::StepGuard&) { train_once(); });
//   }
//   BENCHMARK(train_dit)->UseRealTime();
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <utility>

#include "flopwatch/benchmark_clock.h"
#include "flopwatch/flopwatch.h"

namespace flopwatch {

/// Runs the profiler's warm-up steps, then one step for each iteration of `state`. Gives `state`
/// the report's FLOPs per step and its rates as counters. They are lower bounds if the counter
/// `incomplete` is 1. What `step` does between `PauseTiming` and `ResumeTiming` is in neither. Use
/// a new profiler for each call, as the counters cover all its steps. A benchmark with several
/// threads gets an error, and an empty report.
inline Report run_benchmark(benchmark::State& state, Profiler& profiler,
                            const std::function<void(StepGuard&)>& step) {
  if (state.threads() > 1) {
    state.SkipWithError("flopwatch: a process has one step at a time, so use Threads(1)");
    return {};
  }
  detail::BenchmarkClock* clock = nullptr;
  const auto run_step = [&] {
    StepGuard guard = profiler.step();
    const detail::CountOnlyWhile timed(clock ? &clock->is_running : nullptr);
    const double lag = clock ? clock->lag() : 0;
    step(guard);
    if (clock) detail::leave_out(guard, 1000 * (clock->lag() - lag));
  };
  bool is_warm = false;
  for ([[maybe_unused]] const auto iteration : state) {
    if (!std::exchange(is_warm, true)) {
      clock = detail::BenchmarkClock::of(state);
      if (!clock) state.SetLabel("flopwatch: the time holds the warm-up, and the rates any pause");
      for (int64_t i = 0; i < profiler.options().warmup_steps; ++i) run_step();
      if (clock) clock->restart(state);
    }
    run_step();
  }

  Report report = profiler.report();
  const Summary& summary = report.summary;
  const auto set = [&](const char* name, std::optional<double> value) {
    if (value && summary.steps > 0) state.counters[name] = *value;
  };
  set("forward_flops", static_cast<double>(summary.forward_flops));
  set("backward_flops", static_cast<double>(summary.backward_flops));
  set("recompute_flops", summary.recompute_flops);
  set("tflops_3x", summary.tflops_3x);
  set("tflops_model", summary.tflops_model);
  set("tflops_hardware", summary.tflops_hardware);
  set("mfu", summary.mfu);
  // Google Benchmark's CSV needs the same counters in every run, so this is also set when it is 0.
  set("incomplete", summary.flops_source == "incomplete" ? 1 : 0);
  set("tokens_per_s", summary.tokens_per_s);
  set("samples_per_s", summary.samples_per_s);
  return report;
}

}  // namespace flopwatch
