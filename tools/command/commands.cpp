#include "tools/command/commands.h"

#include <absl/strings/str_format.h>
#include <torch/utils.h>
#include <unistd.h>

#include <iostream>

#include "bench/models/count.h"
#include "bench/models/workload.h"
#include "flopwatch/bench.h"
#include "tools/command/progress_bar.h"
#include "tools/command/tensor_options.h"

namespace flopwatch::command {
namespace {

// The profiler's own report says all that Google Benchmark's would.
class SilentReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

// Otherwise the kernel would end the process without a word, after minutes of swapping.
void check_fits_in_memory(const std::string& model, torch::Dtype dtype) {
  const auto workload = models::workload_named(model)({.tensors = torch::kMeta}, 1);
  double needed = 0;
  for (const auto& parameter : workload.models.back().second->parameters()) {
    // The weight, its gradient and AdamW's two moments.
    needed += 4.0 * static_cast<double>(parameter.numel() * c10::elementSize(dtype));
  }
  const auto present = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE));
  constexpr double kGiB = 1024.0 * 1024 * 1024;
  TORCH_CHECK_VALUE(needed < present,
                    absl::StrFormat("training %s takes over %.0f GiB, and this machine has %.0f; "
                                    "`flopwatch count %s` needs none",
                                    model, needed / kGiB, present / kGiB, model));
}

}  // namespace

void bench(const BenchArguments& arguments) {
  const torch::Dtype dtype = dtype_named(arguments.dtype);
  const torch::Device device = usable_device(arguments.device);
  const models::WorkloadFactory make_workload = models::workload_named(arguments.model);
  if (device.is_cpu()) check_fits_in_memory(arguments.model, dtype);
  Profiler profiler(
      {.output = arguments.output, .timer = arguments.timer, .peak_tflops = arguments.peak_tflops});

  torch::manual_seed(0);
  const models::Workload workload =
      make_workload({torch::device(device).dtype(dtype), arguments.checkpoint}, arguments.batch);
  models::Trainer trainer(workload);
  for (const auto& [name, model] : workload.models) profiler.attach(name, *model);

  ProgressBar progress(profiler.options().warmup_steps + arguments.steps);
  profiler.on_step([&](const StepRecord& step) { progress.advance(step); });
  const auto train = [&](StepGuard& step) {
    step.log("loss", trainer.step());
    step.add_samples(arguments.batch);
    step.add_tokens(arguments.batch * workload.tokens_per_sample);
  };
  benchmark::RegisterBenchmark(arguments.model.c_str(), [&](benchmark::State& state) {
    run_benchmark(state, profiler, train);
  })->Iterations(arguments.steps);
  SilentReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter, "all");

  profiler.close();
  std::cout << profiler.report();
  if (!arguments.output.empty()) std::cerr << "The run is in " << arguments.output << '\n';
}

void count(const std::string& model, bool as_json) {
  const Report report = models::count(model);
  if (as_json) {
    std::cout << report.to_json();
  } else {
    std::cout << report;
  }
}

}  // namespace flopwatch::command
