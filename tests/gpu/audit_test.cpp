// The audit of kernels: which ones it flags, and which it must leave alone.
#include <ATen/record_function.h>
#include <absl/strings/str_cat.h>
#include <torch/library.h>

#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>

#include "hooks/graphs/graph_scope.h"
#include "profiler/cupti/kernel_names.h"
#include "reports/ranks/rank_merger.h"
#include "tests/gpu/support.h"

namespace flopwatch::test {
namespace {

using Entries = std::vector<std::string>;

void launch_gemm(double ms = 1) { sim::launch({.ms = ms, .name = "_Z7my_gemmPf"}); }

Tensor gpu_input() { return torch::ones({3, 8}, torch::kCUDA).requires_grad_(); }

Entries uncounted_in(const Report& report) {
  Entries entries;
  for (const UncountedOp& entry : report.uncounted) entries.push_back(entry.op);
  return entries;
}

// Runs `script` as its backward, on autograd's thread.
Tensor with_backward(const Tensor& x, const Scripted::Script& script) {
  Tensor result = x * 2;
  result.register_hook([script](const Tensor& /*gradient*/) { script(); });
  return result * 2;
}

// Each block launches a kernel in backward. The first block runs inside `around_first`.
void train_with_gemms_in_backward(
    Scripted& run, const std::function<Tensor(const std::function<Tensor()>&)>& around_first) {
  run.step([&] {
    const Tensor input = gpu_input();
    Tensor x = around_first([&] { return with_backward(input, [] { launch_gemm(2); }); });
    {
      const ModuleScope scope(*run.model.second);
      x = with_backward(x, [] { launch_gemm(3); });
    }
    x.sum().backward();
  });
}

void expect_only_the_second_block(const Report& report) {
  ASSERT_EQ(uncounted_in(report), Entries{"my_gemm in m.blocks.*"});
  EXPECT_EQ(report.uncounted[0].calls, 1);
  EXPECT_MS(report.uncounted[0].ms, 3);
}

TEST(Audit, KnowsProductsByTheirNames) {
  const std::pair<const char*, const char*> products[] = {
      {"nvjet_tst_128x256_64x4_1x2_h_bz_coopA_TNT", "nvjet_tst_128x256_64x4_1x2_h_bz_coopA_TNT"},
      {"sm90_xmma_fprop_image_first_layer_f16f16", "sm90_xmma_fprop_image_first_layer_f16f16"},
      {"triton_tem_fused_addmm_0", "triton_tem_fused_addmm_0"},
      {"_ZL7my_gemmPf", "my_gemm"},
      {"_ZN12_GLOBAL__N_19GemmArrayEPf", "GemmArray"},
      {"_ZN8internal5gemvx6kernelIii13__nv_bfloat16EEvT_", "internal::gemvx::kernel"},
      {"_ZN7cutlass7Kernel2I41cutlass_80_simt_sgemm_64x64_8x5_nn_align1EEvNT_6ParamsE",
       "cutlass_80_simt_sgemm_64x64_8x5_nn_align1"},
      {"_ZN7cutlass13device_kernelIN2at4cuda6detail25enable_3x_kernel_for_sm10INS_4gemm6kernel"
       "13GemmUniversalINS5_17GroupProblemShape",
       "gemm::kernel::GemmUniversal"},
      {"_ZN13pytorch_flash16flash_fwd_kernelI23Flash_fwd_kernel_traitsILi128E",
       "pytorch_flash::flash_fwd_kernel"},
      {"_Z39fmha_cutlassF_f16_aligned_64x64_rf_sm50N22PyTorchMemEffAttention15AttentionKernel",
       "fmha_cutlassF_f16_aligned_64x64_rf_sm50"},
  };
  for (const auto& [symbol, name] : products)
    EXPECT_EQ(detail::cupti::product_name_of(symbol), name) << symbol;

  for (const char* symbol : {
           "triton_poi_fused_addmm_gelu_1",
           "triton_red_fused__scaled_dot_product_flash_attention_matmul_2",
           "_ZN2at6native34sparse_semi_structured_tile_kernelINS0_11KernelTypesIN7cutlass6half_tE",
           "_Z4castIN7cutlass10bfloat16_tEEvPT_10GemmParams",
           "_ZN7cutlass6KernelINS_9reduction6kernel12ReduceSplitKINS_11MatrixShape",
           "kernel_cutlass_kernel_quackrmsnormRMSNorm_object",
           "_ZN9deep_gemm14transpose_fp32ILj512EEEvPKfPfj",
           "_ZN2at4cuda6detail25prepare_grouped_gemm_dataIN7cutlass10bfloat16_tE",
           "_ZN4vllm30reshape_and_cache_flash_kernelIffEEvPKT_",
           "_gemma_rms_layernorm_forward",
           "",
           "_Z",
           "_ZNS",
           "_Z99gemm",
           "_ZN7cutlass6KernelI",
       }) {
    EXPECT_EQ(detail::cupti::product_name_of(symbol), std::nullopt) << symbol;
  }
}

// The names are those of real traces, and of torch's own symbols.
TEST(Audit, TellsProductsAndCollectivesFromTheKernelsThatServeThem) {
  using detail::cupti::is_named_like_communication;
  using detail::cupti::product_name_of;
  for (const char* symbol :
       {"bmm_MxE4m3_MxE2m1MxE4m3_Fp32_t128x16x256u2_s3",
        "cudnn_infer_ampere_scudnn_128x64_relu_xregs_large_nn_v1",
        "_ZN5cudnn6detail12dgrad_engineIfLi512EEEv", "_Z17wgrad_alg0_engineIfLi128EEv"})
    EXPECT_TRUE(product_name_of(symbol)) << symbol;
  for (const char* symbol :
       {kAllReduce, "_ZN12_GLOBAL__N_126multimem_all_reduce_kernelIfLi16EEEvPT_",
        "_Z26two_shot_all_reduce_kernelIfLi16EEvPPT_",
        "_ZN4c10d16symmetric_memory14barrier_kernelEPPjiiim",
        "_ZN4c10d17nvshmem_extension9allToAllVEPvS1_"})
    EXPECT_TRUE(is_named_like_communication(symbol)) << symbol;
  for (const char* symbol :
       {"_ZN5cudnn3cnn24reduce_wgrad_nchw_helperIffEEvPv",
        "_ZN5cudnn21bn_bw_1C11_kernel_newIffEEvPv", "triton_poi_fused_all_reduce_bmm_div_0",
        "small_reduce_kernel", "func_clamp",
        "_ZN2at6native13reduce_kernelILi512ELi1E9AllReduceEEvT1_",
        "_ZN2at6native24vectorized_gather_kernelILi16ElEEvPc"})
    EXPECT_FALSE(product_name_of(symbol) || is_named_like_communication(symbol)) << symbol;
}

TEST(Audit, FlagsAKernelOutsideEveryCountedOp) {
  reset();
  const ScratchFolder folder;
  Scripted run({.output = folder.path});
  run.step([] { launch_gemm(2); }, [] { launch_gemm(3); });
  launch_gemm(9);  // It is in no step.
  run.plain_step();
  run.step([] { launch_gemm(1); }, [] {});
  const Report report = run.finish();
  ASSERT_EQ(uncounted_in(report), Entries{"my_gemm in m.blocks.*"});
  EXPECT_EQ(report.uncounted[0].calls, 2);
  EXPECT_MS(report.uncounted[0].ms, 5);
  EXPECT_EQ(run.steps.at(0).flops_source, "incomplete");
  EXPECT_EQ(run.steps.at(1).flops_source, "observed");
  EXPECT_TRUE(has_text(testing::PrintToString(report), "m.blocks.* (up to 2 per step, 5.00 ms)"));

  run.profiler.close();
  const auto stored = nlohmann::json::parse(folder.read("report.json"));
  EXPECT_MS(stored["uncounted"][0]["ms"].get<double>(), 5);
}

TEST(Audit, FlagsAKernelBeforeTheFirstSegment) {
  for (const bool is_vouched : {false, true}) {
    reset();
    Profiler profiler({.warmup_steps = 0, .timer = "cupti"});  // No weights are followed.
    {
      const StepGuard step = profiler.step();
      launch_gemm();
      if (is_vouched) add_flops(100);
    }
    EXPECT_EQ(uncounted_in(profiler.report()),
              is_vouched ? Entries{} : Entries{"my_gemm in (other)"});
  }
}

TEST(Audit, LeavesCountedOpsAloneAndTheirTimesAsTheyAre) {
  using Nesting = sim::Settings::Nesting;
  for (const Nesting nesting : {Nesting::none, Nesting::same_id, Nesting::own_id}) {
    reset({.nesting = nesting});
    Scripted run({});
    run.step([&] { run.model.scoped_forward(gpu_input()).sum().backward(); });
    const Report report = run.finish();
    EXPECT_EQ(uncounted_in(report), Entries{});
    EXPECT_EQ(report.summary.flops_source, "observed");
    EXPECT_MS(report.module("m.blocks.0").busy_ms, 6);
    EXPECT_EQ(sim::cupti::status().ids_on_this_thread, 0);
  }
}

TEST(Audit, FollowsACountedCallAcrossSegmentsAndNoFurther) {
  reset();
  Scripted run({});
  run.step(
      [&] {
        const detail::HideProducts outer;
        {
          const detail::HideProducts inner;
        }
        launch_gemm();
        const ActivityGuard splits_the_segment = run.profiler.activity("data");
        launch_gemm();
      },
      [] {
        EXPECT_TRUE(fails_with([] { gpu_input().mm(gpu_input()); }, "shapes"));
        launch_gemm(3);
      });
  Report report = run.finish();
  std::erase_if(report.uncounted, [](const UncountedOp& entry) { return !entry.ms; });
  expect_only_the_second_block(report);
}

TEST(Audit, TrustsAddFlopsBeforeOrAfterTheLaunch) {
  reset();
  Scripted run({});
  run.step(
      [] {
        launch_gemm();
        add_flops(100);
        launch_gemm();
      },
      [] { launch_gemm(3); });
  expect_only_the_second_block(run.finish());
}

TEST(Audit, TrustsAddFlopsInItsOwnPhaseOnly) {
  for (const bool counts_backward : {false, true}) {
    reset();
    Scripted run({});
    run.step([&] {
      Tensor result;
      {
        const ModuleScope scope(run.model);
        launch_gemm();
        add_flops(100);
        result = with_backward(gpu_input(), [&] {
          launch_gemm();
          if (counts_backward) add_flops(200);
        });
      }
      result.sum().backward();
    });
    EXPECT_EQ(uncounted_in(run.finish()), counts_backward ? Entries{} : Entries{"my_gemm in m"});
  }
}

TEST(Audit, DoesNotFlagAnOpTwice) {
  static torch::Library library(torch::Library::DEF, "audited", std::nullopt, __FILE__, __LINE__);
  library.def("opaque(Tensor x) -> Tensor");
  library.impl("opaque", torch::kCUDA, [](const Tensor& x) {
    launch_gemm();
    return x.clone();
  });
  const auto op = c10::Dispatcher::singleton()
                      .findSchemaOrThrow("audited::opaque", "")
                      .typed<Tensor(const Tensor&)>();
  reset();
  Scripted run({});
  run.step([&] { op.call(gpu_input().detach()); },
           [] {
             RECORD_USER_SCOPE("AOTIModelContainerRunner::run");
             launch_gemm();
           });
  const Report report = run.finish();
  ASSERT_EQ(uncounted_in(report), Entries{"audited::opaque"});
  EXPECT_FALSE(report.uncounted[0].ms);
}

TEST(Audit, TrustsAModulesRuleInForwardAndBackward) {
  reset();
  Scripted run({});
  train_with_gemms_in_backward(run, [&](const auto& forward) {
    const nn::Module* ruled = run.model.first.get();
    const detail::ScopeToken token = detail::recorder::enter_module(ruled, /*is_ruled=*/true).token;
    launch_gemm();
    Tensor result = forward();
    detail::recorder::replace_work(token, {100}, 200, {&result, 1});
    detail::recorder::exit_unprobed(token);
    return result;
  });
  expect_only_the_second_block(run.finish());
}

TEST(Audit, TrustsACompiledGraphInForwardAndBackward) {
  for (const bool is_replayed : {true, false}) {
    reset();
    Scripted run({});
    const auto call = std::make_shared<detail::GraphCall>(
        std::vector<detail::GraphCall::Place>{{std::nullopt, 1}}, /*may_recompute=*/false,
        [](auto&, auto&) { return detail::Replay{}; });
    if (!is_replayed) call->give_up("the test says so");
    train_with_gemms_in_backward(run, [&](const auto& forward) {
      const nn::Module* compiled = run.model.first.get();
      detail::GraphScope scope(call, std::array<const void*, 1>{compiled});
      launch_gemm();
      Tensor result = forward();
      scope.finish({}, std::array{&result});
      return result;
    });
    expect_only_the_second_block(run.finish());
  }
}

TEST(Audit, TrustsAnAttachedCountAndLeavesCudaGraphsToOthers) {
  reset();
  const ScratchFolder folder;
  std::filesystem::create_directories(folder.path);
  std::ofstream(folder.path / "count.json")
      << profile(nn::Module(), [] { add_flops(100); }).to_json();
  Scripted run({});
  run.profiler.attach_count("package", folder.path / "count.json");
  run.step([] {
    sim::launch({.ms = 1, .name = "_Z7my_gemmPf", .kind = Kind::graph});
    const ModuleScope scope("package");
    launch_gemm();
  });
  EXPECT_EQ(uncounted_in(run.finish()), Entries{});
}

TEST(Audit, LeavesOutEvaluationAndPausedBenchmarks) {
  reset();
  Scripted run({});
  {
    StepGuard step = run.profiler.step();
    launch_gemm(2);
    detail::leave_out(step, 1);
  }
  run.step([&] {
    const ActivityGuard evaluation = run.profiler.activity("eval");
    launch_gemm();
  });
  EXPECT_EQ(uncounted_in(run.finish()), Entries{});
}

// Its op may have begun before the step, when nothing marked it as counted.
TEST(Audit, LeavesAloneAThreadThatHasNotJoinedTheStep) {
  reset();
  Scripted run({});
  run.step([] { std::thread([] { launch_gemm(); }).join(); });
  EXPECT_EQ(uncounted_in(run.finish()), Entries{});
}

TEST(Audit, SumsTheKernelsBeyondItsBound) {
  reset();
  Scripted run({});
  std::deque<std::string> names;
  run.step([&] {
    for (int i = 0; i < 100; ++i)
      sim::launch({.ms = 1, .name = names.emplace_back(absl::StrCat("gemm_", i)).c_str()});
  });
  const Report report = run.finish();
  ASSERT_EQ(report.uncounted.size(), 65);
  EXPECT_EQ(report.uncounted.back().op, "other product-like kernels");
  EXPECT_EQ(report.uncounted.back().calls, 36);
  EXPECT_MS(report.uncounted.back().ms, 36);
}

TEST(Audit, TakesTheLongestTimeOfAnyRank) {
  detail::RankMerger merger;
  for (const int rank : {0, 1}) {
    Report report;
    std::tie(report.run.rank, report.run.world_size) = std::pair(rank, 2);
    report.uncounted = {{"a::b", 1}, {"gemm in m", 1 + rank, 5.0 - rank}};
    merger.add_report(report);
  }
  const Report job = std::move(merger).finish().report;
  ASSERT_EQ(uncounted_in(job), (Entries{"a::b", "gemm in m"}));
  EXPECT_FALSE(job.uncounted[0].ms);
  EXPECT_EQ(job.uncounted[1].calls, 2);
  EXPECT_EQ(job.uncounted[1].ms, 5);
}

}  // namespace
}  // namespace flopwatch::test
