// The C++ half of `make gpu-check`. It runs all checks or the one that is named, or lists them with
// --list. After --simulated they are small, and no time is judged. The exit status is 0 if all
// passed, 1 if a check failed, and 2 without a GPU.
#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/version.h>

#include <iostream>
#include <span>

#include "hooks/face.h"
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

int main(int argc, char** argv) {
  namespace device = flopwatch::detail;
  namespace gpu_check = flopwatch::gpu_check;
  gpu_check::Rig rig{.model = {.depth = 28, .width = 1152, .heads = 16, .patch = 2},  // DiT-XL/2.
                     .batch = 32,
                     .steps = 10,
                     .long_run_kernels = 25'500'000,
                     .under_other_profiler = under_torch_profiler};
  std::span<char*> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && std::string_view(arguments.front()) == "--simulated") {
    arguments = arguments.subspan(1);
    rig.model.depth = rig.steps = 2;
    rig.long_run_kernels = 20'000;
    rig.judges_speed = false;
  }
  std::vector<gpu_check::Check> checks = gpu_check::all_checks(rig);
  const std::string wanted = arguments.empty() ? "" : arguments.front();
  if (wanted == "--list") {
    for (const auto& [name, check] : checks) std::cout << name << '\n';
    return 0;
  }
  std::erase_if(checks,
                [&](const auto& check) { return !arguments.empty() && check.first != wanted; });
  if (const auto reason = checks.empty() ? "no check has that name" : device::why_no_gpu()) {
    std::cerr << "gpu-check did not run: " << *reason << '\n';
    return 2;
  }
  std::cout << device::gpu_name(device::current_gpu()).value_or("An unnamed GPU") << ", torch "
            << TORCH_VERSION << '\n';
  return gpu_check::run(checks, std::cout) ? 0 : 1;
}
