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

#include "flopwatch/flopwatch.h"

namespace flopwatch {

/// Runs the profiler's warm-up steps, then one step for each iteration of `state`. Gives `state`
/// the report's FLOPs per step and TFLOPS as counters. Use a new profiler for
/// each call, as the counters cover all its steps.
inline Report run_benchmark(benchmark::State& state, Profiler& profiler,
                            const std::function<void(StepGuard&)>& step) {
  const auto run_step = [&] {
    StepGuard guard = profiler.step();
    step(guard);
  };
  for (int64_t i = 0; i < profiler.options().warmup_steps; ++i) run_step();

  for ([[maybe_unused]] const auto iteration : state) {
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
  return report;
}

}  // namespace flopwatch
