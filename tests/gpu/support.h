#pragma once

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <thread>

#include "profiler/cupti/tracing.h"
#include "profiler/support/waiting.h"
#include "tests/cpp/support.h"
#include "tests/simulator/simulator.h"

namespace flopwatch::test {

using Kind = sim::Launch::Kind;
using Fault = sim::Launch::Fault;

inline constexpr sim::Stream kMain{0, 0};
inline constexpr sim::Stream kSide{0, 1};
inline constexpr sim::Stream kSecondGpu{1, 0};
inline constexpr const char* kAllReduce =
    "_Z40ncclDevKernel_AllReduce_Sum_bf16_RING_LL24ncclDevKernelArgsStorageILm4096EE";

/// Reading the virtual clock takes a nanosecond, so scripted times are met to a few of those.
inline testing::AssertionResult is_near(std::optional<double> value, double expected) {
  if (value && std::abs(*value - expected) < 0.005) return testing::AssertionSuccess();
  return testing::AssertionFailure() << testing::PrintToString(value) << " is not " << expected;
}
#define EXPECT_MS(value, expected) EXPECT_TRUE(is_near(value, expected))

/// Whoever waits for the GPU, in a report or at close, finds that it has done all its work.
inline void use_simulated_time() {
  detail::cupti::read_clock = sim::read_clock;
  detail::pause_for = [](std::chrono::microseconds time) {
    cudaDeviceSynchronize();  // Unlike `drain`, it is counted.
    sim::drain();
    std::this_thread::sleep_for(time);
  };
}

inline void wait_for(sim::Stream waiter, sim::Stream source) {
  sim::hold_until(waiter, sim::finish_of(source));
}

/// Idle GPUs, and a CUPTI that nobody has used.
inline void reset(const sim::Settings& settings = {}) {
  use_simulated_time();
  sim::configure(settings);
}

inline int64_t calls_of(const char* function) { return sim::counts()[function]; }
inline int64_t synchronizations() { return calls_of("sync"); }

inline c10::cuda::CUDAStream torch_stream(sim::Stream stream) {
  const auto gpu = static_cast<c10::DeviceIndex>(stream.gpu);
  if (stream.id == 0) return c10::cuda::getDefaultCUDAStream(gpu);
  return c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(sim::handle_of(stream)), gpu);
}

/// Begins or ends a capture that flopwatch is not told of.
inline void set_capturing(sim::Stream stream, bool is_capturing) {
  cudaGraph_t graph = nullptr;
  C10_CUDA_CHECK(is_capturing
                     ? cudaStreamBeginCapture(torch_stream(stream), cudaStreamCaptureModeGlobal)
                     : cudaStreamEndCapture(torch_stream(stream), &graph));
}

using Graph = CountedGraph<at::cuda::CUDAGraph>;

/// Captures `work` on the side stream.
inline void capture(Graph& graph, const std::function<void()>& work,
                    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
  const c10::StreamGuard on_side(torch_stream(kSide));
  graph.capture_begin(at::cuda::MempoolId_t{}, mode);
  work();
  graph.capture_end();
}

/// Two products without a bias.
struct Block : nn::Module {
  Tensor forward(const Tensor& x) { return down(up(x).relu()); }

  nn::Linear up = register_module("up", nn::Linear(nn::LinearOptions(8, 16).bias(false)));
  nn::Linear down = register_module("down", nn::Linear(nn::LinearOptions(16, 8).bias(false)));
};

/// Two blocks on the first GPU.
struct TwoBlocks : nn::Module {
  TwoBlocks() {
    register_module("blocks", nn::ModuleList(first, second));
    to(torch::kCUDA);
  }

  Tensor forward(const Tensor& x) { return second->forward(first->forward(x)); }
  Tensor scoped_forward(Tensor x) {
    const ModuleScope whole(*this);
    for (const auto& block : {first, second}) {
      const ModuleScope scope(*block);
      x = block->forward(x);
    }
    return x;
  }

  std::shared_ptr<Block> first = std::make_shared<Block>();
  std::shared_ptr<Block> second = std::make_shared<Block>();
};

/// A profiler of a model on the simulated GPU, whose steps follow a script.
class Scripted {
 public:
  using Script = std::function<void()>;

  explicit Scripted(Options options) : profiler(with_all_steps(std::move(options))) {
    profiler.attach("m", model);
    profiler.on_step([this](const StepRecord& step) { steps.push_back(step); });
  }

  /// Any wait for the GPU fails the test.
  void step(const Script& script) {
    const int64_t before = synchronizations();
    {
      const StepGuard guard = profiler.step();
      script();
    }
    EXPECT_EQ(synchronizations(), before);
  }

  /// Runs a script inside each block.
  void step(const Script& first, const Script& second) {
    step([&] {
      const ModuleScope whole(model);
      for (const auto& [block, script] : {std::pair(model.first, first), {model.second, second}}) {
        const ModuleScope scope(*block);
        script();
      }
    });
  }

  /// A kernel of 3 ms in the first block, and one of 5 in the second.
  void plain_step(Fault fault = Fault::none) {
    step([] { sim::launch({3}); }, [&] { sim::launch({.ms = 5, .fault = fault}); });
  }

  Report finish() {
    sim::drain();
    return profiler.report();
  }

  TwoBlocks model;
  std::vector<StepRecord> steps;
  Profiler profiler;

 private:
  static Options with_all_steps(Options options) {
    options.warmup_steps = 0;
    options.blocks_every = 1;
    return options;
  }
};

inline void expect_plain(const StepRecord& step, std::string_view timer) {
  EXPECT_EQ(step.timer, timer) << "step " << step.step;
  EXPECT_MS(step.time_ms, 8);
  EXPECT_MS(step.blocks.at(0).forward_ms, 3);
  EXPECT_MS(step.blocks.at(1).forward_ms, 5);
}

}  // namespace flopwatch::test
