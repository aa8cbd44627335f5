// What both GPU timers must report alike.
#include "bench/models/dit.h"
#include "tests/gpu/support.h"

namespace flopwatch::test {
namespace {

void with_each_timer(const std::function<void(Scripted&)>& test) {
  for (const char* timer : {"cupti", "events"}) {
    SCOPED_TRACE(timer);
    reset();
    Scripted run({.timer = timer, .max_overhead = 1});
    test(run);
    const Report report = run.finish();
    EXPECT_EQ(report.run.timer, timer) << report;
    EXPECT_EQ(count_warnings(report, "internal_error"), 0) << report;
  }
}

TEST(GpuTimers, TimeTheWorkWhileTheHostRunsAhead) {
  with_each_timer([](Scripted& run) {
    for (int i = 0; i < 5; ++i) run.plain_step();
    EXPECT_TRUE(run.steps.empty());  // Nothing has finished, and nothing has waited for it.
    const Report report = run.profiler.report();
    ASSERT_EQ(run.steps.size(), 5);
    for (int i = 0; i < 5; ++i) {
      EXPECT_EQ(run.steps[i].step, i + 1);
      expect_plain(run.steps[i], run.profiler.options().timer);
    }
    EXPECT_FALSE(run.steps[0].gap_ms);
    EXPECT_MS(report.summary.gap_ms, 0);
    EXPECT_MS(report.module("m").forward_ms, 8);
    EXPECT_EQ(report.run.device, "cuda:0");
    EXPECT_EQ(report.run.device_name, "NVIDIA H100 80GB HBM3");
  });
}

TEST(GpuTimers, DeliverResultsAtLaterStepsWithoutWaiting) {
  with_each_timer([](Scripted& run) {
    for (int i = 0; i < 500 && run.steps.empty(); ++i) {
      run.plain_step();
      sim::drain();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    expect_plain(run.steps.at(0), run.profiler.options().timer);
  });
}

TEST(GpuTimers, IncludeTheTimeThatTheGpuWaitsForTheHost) {
  with_each_timer([](Scripted& run) {
    for (int i = 0; i < 2; ++i) {
      run.step(
          [] {
            sim::launch({1});
            sim::host(4);
          },
          [] {
            sim::host(2);
            sim::launch({3});
          });
      sim::host(10);  // The GPU works for 3 of these.
    }
    run.finish();
    const StepRecord& step = run.steps.at(1);
    EXPECT_MS(step.time_ms, 9);
    EXPECT_MS(step.gap_ms, 7);
    EXPECT_MS(step.blocks[0].forward_ms, 4);
    EXPECT_MS(step.blocks[1].forward_ms, 5);
  });
}

TEST(GpuTimers, LeaveWorkFromBetweenStepsInTheGap) {
  with_each_timer([](Scripted& run) {
    sim::launch({50});  // Before CUPTI is attached.
    run.plain_step();
    sim::launch({20});
    run.plain_step();
    run.finish();
    for (const StepRecord& step : run.steps) expect_plain(step, run.profiler.options().timer);
    EXPECT_MS(run.steps.at(1).gap_ms, 20);
  });
}

TEST(GpuTimers, FollowAModelThatRunsOnASideStream) {
  with_each_timer([](Scripted& run) {
    for (int i = 0; i < 3; ++i) {
      run.step([&] {
        const c10::StreamGuard on_side(torch_stream(kSide));
        const ModuleScope scope(*run.model.first);
        sim::launch({6, kSide});
      });
    }
    run.finish();
    for (const StepRecord& step : run.steps) {
      EXPECT_MS(step.time_ms, 6);
      EXPECT_MS(step.blocks[0].forward_ms, 6);
    }
  });
}

TEST(GpuTimers, TimeEachBlockOnItsOwnGpu) {
  with_each_timer([](Scripted& run) {
    run.model.second->to(torch::Device("cuda:1"));
    run.step([] { sim::launch({3}); }, [] { sim::launch({5, kSecondGpu}); });
    run.finish();
    const StepRecord& step = run.steps.at(0);
    EXPECT_MS(step.time_ms, 5);
    EXPECT_MS(step.blocks[0].forward_ms, 3);
    EXPECT_MS(step.blocks[1].forward_ms, 5);
  });
}

// Each product takes 1 ms: a block has two in forward, and four in backward.
TEST(GpuTimers, TimeBackwardOnAutogradsThread) {
  for (const bool has_scopes : {false, true}) {
    with_each_timer([&](Scripted& run) {
      const Tensor x = torch::randn({4, 8}, torch::kCUDA).requires_grad_();
      std::thread::id backward_thread;
      x.register_hook([&](const Tensor&) { backward_thread = std::this_thread::get_id(); });
      for (int i = 0; i < 3; ++i) {
        run.step([&] {
          for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
            (has_scopes ? run.model.scoped_forward(x) : run.model.forward(x)).sum().backward();
          }
          const ModuleScope optimizer("optimizer");
          sim::launch({7});
        });
      }
      const Report report = run.finish();
      EXPECT_NE(backward_thread, std::this_thread::get_id());
      EXPECT_MS(report.summary.time_ms, (2 * 12) + 7);
      EXPECT_MS(report.summary.forward_ms, 2 * 4);
      EXPECT_MS(report.summary.backward_ms, 2 * 8);
      EXPECT_MS(report.module("optimizer").forward_ms, 7);
      for (const char* path : {"m.blocks.0", "m.blocks.1"}) {
        EXPECT_MS(report.module(path).forward_ms, 2 * 2);
        EXPECT_MS(report.module(path).backward_ms, 2 * 4);
        EXPECT_EQ(report.module(path).backward_flops, 2 * 4 * (2 * 4 * 8 * 16));
      }
    });
  }
}

TEST(GpuTimers, KeepBackwardOutOfTheScopeThatCallsIt) {
  with_each_timer([](Scripted& run) {
    const Tensor x = torch::randn({4, 8}, torch::kCUDA).requires_grad_();
    run.step([&] {
      const ModuleScope region("train");
      run.model.scoped_forward(x).sum().backward();
      sim::launch({7});
    });
    const Report report = run.finish();
    EXPECT_MS(report.module("train").forward_ms, 7);
    EXPECT_MS(report.module("m").backward_ms, 8);
  });
}

TEST(GpuTimers, AgreeWithTheCpuOnACheckpointedDiT) {
  const auto profile_on = [](torch::Device device, const char* timer) {
    reset({.product_ms = 1, .other_op_ms = 0.01});
    torch::manual_seed(0);
    const models::Workload workload = models::dit_workload(
        {.depth = 3, .width = 16, .heads = 2, .patch = 2, .latent_size = 4}, {device, true}, 2);
    models::Trainer trainer(workload);
    Profiler profiler({.timer = timer});
    profiler.attach("dit", *workload.models.back().second);
    for (int i = 0; i < 3; ++i) profiler.step().log("loss", trainer.step());
    EXPECT_EQ(synchronizations(), 0);
    return profiler.report();
  };
  const Report cpu = profile_on(torch::kCPU, "host");
  const Report cupti = profile_on(torch::kCUDA, "cupti");
  const Report events = profile_on(torch::kCUDA, "events");
  EXPECT_EQ(cupti.run.timer, "cupti");
  EXPECT_MS(cupti.summary.time_ms, events.summary.time_ms.value());
  for (const ModuleRecord& block : cpu.modules) {
    if (!block.is_block) continue;
    const ModuleRecord& traced = cupti.module(block.path);
    const ModuleRecord& stamped = events.module(block.path);
    EXPECT_EQ(traced.forward_flops, block.forward_flops);
    EXPECT_EQ(traced.backward_flops, block.backward_flops);
    EXPECT_EQ(traced.recompute_flops, block.recompute_flops);
    EXPECT_GT(traced.recompute_ms, 5);
    EXPECT_MS(traced.forward_ms, stamped.forward_ms.value());
    EXPECT_MS(traced.backward_ms, stamped.backward_ms.value());
    EXPECT_MS(traced.recompute_ms, stamped.recompute_ms.value());
  }
}

TEST(GpuTimers, ReadALoggedTensorLater) {
  with_each_timer([](Scripted& run) {
    Tensor loss = torch::full({}, 2.5, torch::kCUDA);
    const int64_t before = synchronizations();
    {
      StepGuard step = run.profiler.step();
      sim::launch({4});
      step.log("loss", loss);
      loss.zero_();
    }
    EXPECT_EQ(synchronizations(), before);
    EXPECT_FALSE(run.profiler.last_step());
    run.profiler.report();
    EXPECT_EQ(run.steps.at(0).logged.at(0), std::pair(std::string("loss"), 2.5));
  });
}

TEST(GpuTimers, LeaveAGraphCaptureAlone) {
  with_each_timer([](Scripted& run) {
    const auto capture = [](const std::function<void()>& body) {
      const c10::StreamGuard on_side(torch_stream(kSide));
      set_capturing(kSide, true);
      body();
      set_capturing(kSide, false);
    };
    const auto run_block = [&] {
      const ModuleScope scope(*run.model.first);
      sim::launch({3, kSide});
    };
    const Tensor loss = torch::ones({}, torch::kCUDA);
    run.plain_step();
    run.step([&] { capture(run_block); });
    capture([&] { run.step(run_block); });
    capture([&] { run.profiler.step().log("loss", loss); });
    run.plain_step();
    run.finish();
    EXPECT_MS(run.steps.at(1).time_ms, 0);
    EXPECT_FALSE(run.steps.at(2).time_ms);
    EXPECT_TRUE(std::isnan(run.steps.at(3).logged.at(0).second));
    expect_plain(run.steps.at(4), run.profiler.options().timer);
  });
}

TEST(GpuTimers, GiveUpOnTheOldestStepsOfAGpuThatHangs) {
  const int64_t torchs_events = sim::live_events();
  with_each_timer([](Scripted& run) {
    run.step([] { sim::launch({1e6}); });
    for (int i = 0; i < 1499; ++i) run.plain_step();
    ASSERT_EQ(run.steps.size(), 1500 - 1024);
    EXPECT_FALSE(run.steps.front().time_ms);
    EXPECT_FALSE(run.steps.back().blocks[0].forward_ms);
    // The step's ends, those of three scopes, and the start of what precedes the model.
    constexpr int kEventsPerStep = 2 + 6 + 1;
    EXPECT_LT(sim::live_events(), 1030 * kEventsPerStep);
    const Report report = run.finish();
    expect_plain(run.steps.at(1499), run.profiler.options().timer);
    EXPECT_EQ(report.summary.steps, 1500);
    EXPECT_MS(report.summary.time_ms, 8);
    EXPECT_MS(report.module("m.blocks.1").forward_ms, 5);
  });
  EXPECT_EQ(sim::live_events(), torchs_events);
}

TEST(GpuTimers, CloseInLimitedTimeOnAGpuThatHangs) {
  const auto patience = std::exchange(detail::device_patience, std::chrono::milliseconds(20));
  with_each_timer([](Scripted& run) {
    run.step([] { sim::launch({1e6}); });
    // Waiting would otherwise let the simulated GPU finish.
    detail::pause_for = [](std::chrono::microseconds time) { std::this_thread::sleep_for(time); };
    EXPECT_EQ(count_warnings(run.profiler.report(), "timer_failed"), 1);
    use_simulated_time();
    EXPECT_FALSE(run.steps.at(0).time_ms);
  });
  detail::device_patience = patience;
}

TEST(GpuTimers, SurviveAnErrorOfTheDevice) {
  with_each_timer([](Scripted& run) {
    sim::fail("cudaEventQuery", cudaErrorAssert);
    run.profiler.step().log("loss", torch::ones({}, torch::kCUDA));
    sim::fail("cudaEventQuery", cudaSuccess);
    run.plain_step();
    EXPECT_EQ(count_warnings(run.finish(), "timer_failed"), 1);
    EXPECT_FALSE(run.steps.at(0).time_ms);
    expect_plain(run.steps.at(1), run.profiler.options().timer);
  });
}

TEST(GpuTimers, AreChosenOnceWorkIsSeenOnAGpu) {
  reset();
  Profiler profiler;
  std::vector<StepRecord> steps;
  profiler.on_step([&](const StepRecord& step) { steps.push_back(step); });
  for (const auto device : {torch::kCPU, torch::kCUDA, torch::kCUDA}) {
    const Tensor x = torch::ones({2, 2}, device);
    const StepGuard step = profiler.step();
    torch::mm(x, x);
  }
  EXPECT_EQ(profiler.report().run.timer, "cupti");
  EXPECT_EQ(steps.at(0).timer, "host");
  EXPECT_FALSE(steps.at(1).time_ms);  // The host's would have been wrong.
  EXPECT_MS(steps.at(2).time_ms, 1);
}

TEST(GpuTimers, AreLeftOutOnRequestWithAMarkOnEachStep) {
  reset();
  Scripted run({.timer = "host"});
  run.plain_step();
  EXPECT_EQ(run.steps.at(0).timer, "host");
  EXPECT_TRUE(run.steps.at(0).times_launches);
  EXPECT_TRUE(has_text(testing::PrintToString(run.steps.at(0)), "times are of launches"));
  EXPECT_EQ(count_warnings(run.finish(), "host_timer"), 1);
  EXPECT_TRUE(sim::cupti::status().enabled_kinds.empty());
}

}  // namespace
}  // namespace flopwatch::test
