// `make gpu-check`. The exit status is 0 if all passed, 1 if a check failed, and 2 without a GPU.
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/version.h>

#include <iostream>

#include "profiler/gpu/device.h"
#include "tools/gpu_check/checks.h"

namespace {

int64_t under_torch_profiler(const std::function<void()>& body) {
  namespace profiler = torch::autograd::profiler;
  const profiler::ProfilerConfig config(profiler::ProfilerState::KINETO);
  const std::set activities = {profiler::ActivityType::CPU, profiler::ActivityType::CUDA};
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  body();
  const auto result = profiler::disableProfiler();
  return std::ranges::count(result->events(), c10::kCUDA, &profiler::KinetoEvent::deviceType);
}

}  // namespace

int main() {
  namespace device = flopwatch::detail;
  namespace gpu_check = flopwatch::gpu_check;
  if (const auto reason = device::why_no_gpu()) {
    std::cerr << "gpu-check did not run: " << *reason << '\n';
    return 2;
  }
  const gpu_check::Rig dit_xl_2{.model = {.depth = 28, .width = 1152, .heads = 16, .patch = 2},
                                .batch = 32,
                                .steps = 10,
                                .long_run_kernels = 25'500'000,
                                .under_other_profiler = under_torch_profiler};
  std::cout << device::gpu_name(device::current_gpu()).value_or("An unnamed GPU") << ", torch "
            << TORCH_VERSION << '\n';
  return gpu_check::run(dit_xl_2, std::cout) ? 0 : 1;
}
