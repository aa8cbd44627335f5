// FLOPs on CUDA's own kernels, against arithmetic.
#include <absl/strings/str_format.h>
#include <c10/util/ScopeExit.h>
#include <torch/types.h>

#include "flopwatch/flopwatch.h"
#include "hooks/face.h"
#include "profiler/devices/peaks.h"
#include "tools/gpu_check/checks.h"

namespace flopwatch::gpu_check {
namespace {

using torch::Tensor;

Tensor leaf(at::IntArrayRef sizes) {
  return torch::randn(sizes, torch::device(torch::kCUDA).dtype(torch::kBFloat16)).requires_grad_();
}

// If the result has a gradient, all inputs train, and backward costs twice the forward.
Verdict expect_flops(int64_t forward, const std::function<Tensor()>& body) {
  Profiler profiler({.warmup_steps = 0, .timer = "events"});
  int64_t backward = 0;
  {
    const StepGuard step = profiler.step();
    if (const Tensor result = body(); result.requires_grad()) {
      result.sum().backward();
      backward = 2 * forward;
    }
  }
  const Report report = profiler.report();
  const Summary& counted = report.summary;
  return {counted.forward_flops == forward && counted.backward_flops == backward &&
              report.uncounted.empty(),
          absl::StrFormat("counted %d + %d, expected %d + %d, %d uncounted", counted.forward_flops,
                          counted.backward_flops, forward, backward, report.uncounted.size())};
}

using Switch = void (at::Context::*)(bool);
constexpr Switch kAttentionSwitches[] = {&at::Context::setSDPUseFlash, &at::Context::setSDPUseCuDNN,
                                         &at::Context::setSDPUseMemEfficient,
                                         &at::Context::setSDPUseMath};

// With the others off, a back end that cannot run raises an error.
Verdict attention_through(Switch back_end) {
  const auto restore = c10::make_scope_exit([] {
    for (const Switch use : kAttentionSwitches) (at::globalContext().*use)(true);
  });
  for (const Switch use : kAttentionSwitches) (at::globalContext().*use)(use == back_end);
  return expect_flops(int64_t{2} * 2 * 4 * 128 * 256 * (64 + 64), [] {
    return at::scaled_dot_product_attention(leaf({2, 4, 128, 64}), leaf({2, 4, 256, 64}),
                                            leaf({2, 4, 256, 64}));
  });
}

Verdict grouped_convolution() {
  return expect_flops(int64_t{2} * 2 * 6 * 14 * 14 * 32 * 8 * 3 * 3 * 3, [] {
    return at::conv3d(leaf({2, 16, 8, 16, 16}), leaf({32, 8, 3, 3, 3}), {}, 1, at::IntArrayRef{0},
                      1, 2);
  });
}

Verdict fp8_product() {
  const auto peaks = detail::find_peaks(detail::current_gpu());
  if (peaks && peaks->fp8 == 0) return {true, "not run, as this GPU has no fp8"};
  return expect_flops(int64_t{2} * 64 * 128 * 32, [] {
    const auto fp8 = [](at::IntArrayRef sizes) {
      return leaf(sizes).detach().to(torch::kFloat8_e4m3fn);
    };
    const Tensor scale = torch::ones({}, torch::kCUDA);
    return at::_scaled_mm(fp8({64, 128}), fp8({32, 128}).t(), scale, scale, {}, {},
                          torch::kBFloat16);
  });
}

}  // namespace

std::vector<Check> count_checks() {
  return {
      {"bf16 product",
       [] {
         return expect_flops(int64_t{2} * 64 * 128 * 32,
                             [] { return at::mm(leaf({64, 128}), leaf({128, 32})); });
       }},
      {"fp8 product", fp8_product},
      {"cuDNN convolution", grouped_convolution},
      {"flash attention", [] { return attention_through(&at::Context::setSDPUseFlash); }},
      {"cuDNN attention", [] { return attention_through(&at::Context::setSDPUseCuDNN); }},
      {"efficient attention",
       [] { return attention_through(&at::Context::setSDPUseMemEfficient); }},
  };
}

}  // namespace flopwatch::gpu_check
