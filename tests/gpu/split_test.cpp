// What the device was doing: `device_ms`, and the times of products and other kernels.
#include "flopwatch/counted_graph.h"
#include "profiler/cupti/kernel_names.h"
#include "reports/analysis/waterfall.h"
#include "tests/gpu/support.h"

namespace flopwatch::test {
namespace {

Tensor rows_on_gpu() { return torch::ones({3, 8}, torch::kCUDA).requires_grad_(); }

const ProductRecord& row_of(const Report& report, std::string_view phase, std::string_view module) {
  const auto found = std::ranges::find_if(report.products, [&](const ProductRecord& row) {
    return row.phase == phase && row.module == module;
  });
  TORCH_CHECK(found != report.products.end(), "no row for ", module);
  return *found;
}

TEST(Split, GivesEachMillisecondToOnePart) {
  reset({.product_ms = 2});
  Scripted run({.timer = "cupti"});
  const Tensor x = rows_on_gpu();
  run.step([&] {
    sim::host(7);
    sim::launch({.ms = 3, .kind = Kind::copy, .is_from_host = true});
    // The products hide this one, and the next but for its last millisecond.
    sim::hold_until(kSide, sim::finish_of(kMain));
    sim::launch({.ms = 4, .stream = kSide, .kind = Kind::copy, .is_from_host = true});
    sim::launch({.ms = 5, .stream = kSide, .name = kAllReduce});
    run.model.scoped_forward(x);
    wait_for(kMain, kSide);
    sim::launch({.ms = 0.5, .kind = Kind::copy});
    sim::launch({.ms = 1.5, .name = "_Z4normPf"});
    sim::launch({.ms = 1, .name = "_Z4normPf"});
    sim::launch({.ms = 2, .name = "_Z4geluPf"});
  });
  const Report report = run.finish();
  for (const DeviceSplit& split : {run.steps.at(0).device_ms, report.summary.device_ms}) {
    EXPECT_MS(split.idle, 7);
    EXPECT_MS(split.transfers, 3);
    EXPECT_MS(split.products, 4 * 2);
    EXPECT_MS(split.extra_products, 0);
    EXPECT_MS(split.communication, 1);
    EXPECT_MS(split.other_ops, 5);
  }
  EXPECT_MS(report.summary.time_ms, 24);
  ASSERT_EQ(report.kernels.size(), 3);  // The last is the ReLU's.
  EXPECT_EQ(report.kernels[0].name, "norm");
  EXPECT_EQ(report.kernels[0].calls, 2);
  EXPECT_MS(report.kernels[0].ms, 2.5);
}

TEST(Split, KnowsInWhichPartOfTheLoopEachStateLies) {
  reset({.product_ms = 2});
  Scripted run({.timer = "cupti"});
  const Tensor x = torch::ones({8, 8}, torch::kCUDA);
  run.step([&] {
    {
      const auto loading = run.profiler.activity("data");
      sim::host(7);
      sim::launch({.ms = 3, .kind = Kind::copy, .is_from_host = true});
    }
    {
      const ModuleScope whole(run.model);
      sim::host(3 + 5);
      run.model.forward(x);
      sim::launch({.ms = 1.5});
    }
    sim::launch({.ms = 0.25});
    const ModuleScope optimizer("optimizer");
    x.mm(x);
    sim::launch({.ms = 4});
    sim::launch({.ms = 6, .name = kAllReduce});
  });
  const Report report = run.finish();
  std::map<std::string, double> expected = {{"data.idle", 7},
                                            {"data.transfers", 3},
                                            {"forward.idle", 5},
                                            {"forward.products", 4 * 2},
                                            {"forward.other_ops", 1.5},
                                            {"other.other_ops", 0.25},
                                            {"optimizer.extra_products", 2},
                                            {"optimizer.other_ops", 4},
                                            {"optimizer.communication", 6}};
  for (const auto& [name, ms] : report.summary.cells_ms.value()) {
    EXPECT_MS(ms, expected[name]) << name;
    expected.erase(name);
  }
  EXPECT_TRUE(expected.empty());
  const detail::Waterfall fall = detail::waterfall_of(report).value();
  EXPECT_MS(fall.data, 7 + 3);
  EXPECT_MS(fall.optimizer, 2 + 4);
  EXPECT_MS(fall.communication, 6);
  EXPECT_MS(fall.other_ops, 1.5 + 0.25);
}

TEST(Split, TimesProductsByTheirKernelsOnBothThreads) {
  reset({.product_ms = 2, .other_op_ms = 0.25});
  Scripted run({.timer = "cupti"});
  const Tensor x = rows_on_gpu();
  for (int i = 0; i < 2; ++i) run.step([&] { run.model.scoped_forward(x).backward(x); });
  const Report report = run.finish();
  EXPECT_EQ(report.run.peak_gbs, 3350);
  EXPECT_MS(report.summary.device_ms.products, 12 * 2);
  EXPECT_MS(report.module("m.blocks.1").product_ms, 6 * 2);
  EXPECT_MS(report.module("m").product_ms, 12 * 2);
  const ProductRecord& up = row_of(report, "forward", "m.blocks.*.up");
  EXPECT_EQ(up.calls, 2);
  EXPECT_MS(up.ms, 2 * 2);
  EXPECT_DOUBLE_EQ(up.floor_ms.value(), 2 * 4 * ((3 * 8) + (8 * 16) + (3 * 16)) / 3350e6);
  EXPECT_MS(row_of(report, "backward", "m.blocks.*.down").ms, 2 * 2);
}

TEST(Split, KeepsTheOptimizersProductsApart) {
  reset({.product_ms = 2});
  Scripted run({.timer = "cupti", .peak_gbs = 100});
  const Tensor x = torch::ones({8, 8}, torch::kCUDA);
  run.step([&] {
    run.model.scoped_forward(x);
    const ModuleScope optimizer("optimizer");
    x.mm(x);
  });
  const Report report = run.finish();
  EXPECT_EQ(report.run.peak_gbs, 100);
  EXPECT_MS(report.summary.device_ms.products, 4 * 2);
  EXPECT_MS(report.summary.device_ms.extra_products, 2);
}

TEST(Split, KnowsTheProductsOfAGraphByName) {
  reset({.product_ms = 3, .other_op_ms = 1});
  Scripted run({.timer = "cupti"});
  const Tensor x = rows_on_gpu();
  Graph graph;
  capture(graph, [&] { run.model.scoped_forward(x); });
  run.step([&] {
    graph.replay();
    graph.replay();
  });
  const Report report = run.finish();
  EXPECT_MS(report.summary.device_ms.products, 2 * 4 * 3);
  const ProductRecord& up = row_of(report, "forward", "m.blocks.*.up");
  EXPECT_EQ(up.calls, 4);
  EXPECT_EQ(up.flops, 4 * 2 * 3 * 8 * 16);
  EXPECT_EQ(up.ms, std::nullopt);
}

TEST(Split, HasNoTimeForTheProductsOfAGraphIfOneHasAnUnknownName) {
  Scripted run({.timer = "cupti"});
  const Tensor x = rows_on_gpu();
  const Tensor weight = torch::ones({32, 8}, torch::device(torch::kCUDA).dtype(torch::kInt8));
  const Tensor scales = torch::ones({32}, torch::kCUDA);
  Graph graph;
  capture(graph, [&] {
    run.model.first->forward(x);
    torch::_weight_int8pack_mm(x, weight, scales);
  });
  run.step([&] { graph.replay(); });
  EXPECT_EQ(run.finish().summary.device_ms.products, std::nullopt);
}

TEST(Split, LeavesNullWhatATimerCannotKnow) {
  for (const char* timer : {"events", "host"}) {
    reset();
    Scripted run({.timer = timer});
    const Tensor x = rows_on_gpu();
    run.step([&] { run.model.scoped_forward(x); });
    const Report report = run.finish();
    const DeviceSplit& split = report.summary.device_ms;
    EXPECT_FALSE(split.products || split.communication || split.transfers || split.idle) << timer;
    EXPECT_EQ(split.extra_products, 0);
    EXPECT_EQ(split.other_ops, report.summary.time_ms);
    EXPECT_EQ(report.module("m").product_ms, std::nullopt);
    EXPECT_EQ(row_of(report, "forward", "m.blocks.*.up").ms, std::nullopt);
  }
}

TEST(Split, NamesTheOperationInTorchsGenericKernels) {
  const std::pair<const char*, const char*> kernels[] = {
      {"_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EE",
       "at::native::vectorized_elementwise_kernel<CUDAFunctor_add>"},
      {"_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastINS0_"
       "13BinaryFunctorIfffNS0_15binary_internal10MulFunctorIfEEEEEE",
       "at::native::elementwise_kernel<MulFunctor>"},
      {"triton_poi_fused_gelu_1", "triton_poi_fused_gelu_1"},
      {"_Z", "_Z"},
  };
  for (const auto& [symbol, name] : kernels) EXPECT_EQ(detail::cupti::kernel_name_of(symbol), name);
}

}  // namespace
}  // namespace flopwatch::test
