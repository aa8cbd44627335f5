// Runs a step of your own under Google Benchmark, with FLOPs and TFLOPS as counters.
#include <flopwatch/bench.h>
#include <torch/nn/modules/linear.h>

namespace {

void linear_layer(benchmark::State& state) {
  const int64_t width = state.range(0);
  torch::nn::Linear layer(width, width);
  const torch::Tensor input = torch::randn({256, width});

  flopwatch::Profiler profiler;
  profiler.attach(*layer);
  flopwatch::run_benchmark(state, profiler, [&](flopwatch::StepGuard& step) {
    layer(input).square().mean().backward();
    step.add_samples(input.size(0));
  });
}

BENCHMARK(linear_layer)->Arg(128)->Arg(512)->UseRealTime();

}  // namespace

BENCHMARK_MAIN();
