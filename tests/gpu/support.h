#pragma once

#include <c10/core/StreamGuard.h>

#include <thread>

#include "profiler/cupti/tracing.h"
#include "profiler/waiting.h"
#include "tests/cpp/support.h"
#include "tests/gpu/double/torch_backend.h"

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
    sim::synchronize(0);
    sim::drain();
    std::this_thread::sleep_for(time);
  };
}

inline void wait_for(sim::Stream waiter, sim::Stream source) {
  sim::hold_until(waiter, sim::finish_of(source));
}

/// As at::cuda::CUDAGraph, on the side stream.
class SimulatedGraph {
 public:
  static constexpr double kMs = 7;

  void capture_begin() {
    on_side_.reset_stream(sim::torch_stream(kSide));
    sim::set_capturing(kSide, true);
  }
  void capture_end() {
    sim::set_capturing(kSide, false);
    on_side_.reset();
  }
  static void replay() { sim::launch({.ms = kMs, .kind = Kind::graph}); }

 private:
  c10::OptionalStreamGuard on_side_;
};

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
    use_simulated_time();
    profiler.attach("m", model);
    profiler.on_step([this](const StepRecord& step) { steps.push_back(step); });
  }

  /// Any wait for the GPU fails the test.
  void step(const Script& script) {
    const int64_t before = sim::synchronizations();
    {
      const StepGuard guard = profiler.step();
      script();
    }
    EXPECT_EQ(sim::synchronizations(), before);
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
