// The waterfall and the worst products, in the table, on the page and in a difference.
#include "reports/analysis/waterfall.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include <random>

#include "reports/analysis/diff.h"
#include "reports/html/page.h"
#include "tests/cpp/explained_report.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

using testing::IsNotSubstring;
using testing::IsSubstring;

std::string single_spaced(const std::string& text) {
  return absl::StrJoin(absl::StrSplit(text, ' ', absl::SkipEmpty()), " ");
}
std::string table_text(const Report& report) {
  return single_spaced(testing::PrintToString(report));
}
std::string page_text(const Report& report) {
  std::ostringstream page;
  detail::write_html({report, {}}, page);
  return page.str();
}

// Of the idle 6 ms, 4 lie in the model. So the optimizer's 5 are 2 idle and 3 of the other ops.
TEST(Waterfall, LeadsFromThePeakToTheWallClock) {
  EXPECT_PRED_FORMAT2(IsSubstring,
                      "\na step and the gap before it 100 100.0%\n"
                      "other ops 27.0 -27.0 73.0%\n"
                      "products below the peak 12.0 -12.0 61.0%\n"
                      "optimizer 5.00 -5.0 56.0%\n"
                      "idle, waiting for the host 4.00 -4.0 52.0%\n"
                      "waiting for data 3.00 -3.0 49.0%\n"
                      "between steps 1.00 -1.0 48.0%\n"
                      "the model's FLOPs at the peak 48.0 48.0%\n",
                      table_text(healthy_on_gpu()));
  EXPECT_PRED_FORMAT2(IsSubstring, "<td>other ops</td><td>27.0</td><td>-27.0</td><td>73.0%</td>",
                      page_text(healthy_on_gpu()));
}

TEST(Waterfall, TakesAWaitInTheStepOutOfTheDevicesParts) {
  Report gpu = healthy_on_gpu();
  lengthen(gpu, &LoopTimes::data, &DeviceSplit::idle, 50);
  const detail::Waterfall fall = detail::waterfall_of(gpu).value();
  EXPECT_EQ(std::tuple(fall.data, fall.idle), std::tuple(53, 4));
  Report cpu = healthy_on_cpu();
  lengthen(cpu, &LoopTimes::gc, &DeviceSplit::other_ops, 50);
  // The optimizer takes 5, and the collection is put into the 1 ms that is left of the gap.
  EXPECT_EQ(detail::waterfall_of(cpu).value().other_ops, 36 - 5 + 1);
}

TEST(Waterfall, KeepsTheGapThatNoActivityExplains) {
  const ScratchFolder folder;
  std::vector<StepRecord> steps = {scripted_step(1, 100, 60), scripted_step(2, 100, 60)};
  for (StepRecord& step : steps) {
    // The loader runs in the step, and the optimizer in the gap, beside 50 ms of logging.
    step.loop_ms = {20, 40, 0, 10, 40, 0, 0, 0, 0, 50};
    step.device_ms = {.products = 45, .other_ops = 55};
    step.gap_other_ms = 50;
  }
  store_rank(folder.path, rank_of(0, 1), steps, /*has_closed=*/false);
  const Report report = read(folder.path).report;
  const detail::Waterfall fall = detail::waterfall_of(report).value();
  EXPECT_EQ(std::tuple(fall.data, fall.optimizer, fall.between_steps, fall.other_ops),
            std::tuple(40, 10, 50, 15));
  EXPECT_EQ(report.summary.unexplained_gap_ms, 50);
}

TEST(Waterfall, TakesAStragglersWaitOutOfTheOthersCommunication) {
  Report report = healthy_on_cpu();
  lengthen(report, &LoopTimes::backward, &DeviceSplit::communication, 20);
  // One of four ranks waits 48 ms for data, and the other three wait for it.
  lengthen(report, &LoopTimes::data, &DeviceSplit::communication, 36);
  lengthen(report, &LoopTimes::data, &DeviceSplit::other_ops, 12);
  report.summary.loop_ms.data = 48 + 4;  // With all of the gap.
  RankRecord rank;
  rank.steps = 20;
  report.job = Job{std::nullopt, std::nullopt, 1, {rank, rank, rank, rank}};
  const detail::Waterfall fall = detail::waterfall_of(report).value();
  EXPECT_EQ(std::tuple(fall.data, fall.communication, fall.other_ops), std::tuple(52, 20, 31));
}

// Rank 1 spends 80 ms more between its steps, which rank 0 sits out in a collective.
TEST(Waterfall, DoesNotTakeALateRanksGapForOtherOps) {
  for (Report report : {healthy_on_cpu(), healthy_on_gpu()}) {
    const detail::Waterfall alone = detail::waterfall_of(report).value();
    std::array<RankRecord, 2> ranks;
    ranks[0].steps = ranks[1].steps = 20;
    ranks[1].time_ms = report.summary.time_ms;
    lengthen(report, &LoopTimes::other, &DeviceSplit::communication, 40);
    lengthen(report, &LoopTimes::other, &DeviceSplit::other_ops, 40);
    ranks[0].time_ms = report.summary.time_ms;
    report.job = Job{std::nullopt, std::nullopt, 1, {ranks[0], ranks[1]}};
    const detail::Waterfall sleeping = detail::waterfall_of(report).value();
    EXPECT_EQ(std::tuple(sleeping.other_ops, sleeping.between_steps, sleeping.communication),
              std::tuple(alone.other_ops, alone.between_steps + 40, alone.communication + 40));

    report.summary.loop_ms.data = 80 + report.summary.gap_ms.value();
    const detail::Waterfall loading = detail::waterfall_of(report).value();
    EXPECT_EQ(std::tuple(loading.other_ops, loading.idle, loading.data),
              std::tuple(alone.other_ops, alone.idle, report.summary.loop_ms.data));
  }
}

TEST(Waterfall, SaysWhenItIsOfOneRankAlone) {
  Report report = healthy_on_cpu();
  EXPECT_PRED_FORMAT2(IsNotSubstring, "Rank:", table_text(report));
  std::tie(report.run.rank, report.run.world_size) = std::pair(3, 8);
  EXPECT_PRED_FORMAT2(IsSubstring, "Rank: 3 alone, of 8", table_text(report));
}

TEST(Waterfall, CountsTheOptimizersProductsOnce) {
  Report report = healthy_on_cpu();
  lengthen(report, &LoopTimes::optimizer, &DeviceSplit::extra_products, 20);
  lengthen(report, &LoopTimes::recompute, &DeviceSplit::extra_products, 7);
  std::tie(report.summary.optimizer_flops, report.summary.recompute_flops) = std::pair(1, 1);
  report.products.push_back(scripted_product("optimizer", "optimizer", {8, 8, 8}, 20));
  const detail::Waterfall fall = detail::waterfall_of(report).value();
  EXPECT_EQ(std::tuple(fall.optimizer, fall.recomputed_products, fall.other_ops),
            std::tuple(25, 7, 31));
  EXPECT_PRED_FORMAT2(IsSubstring, ", recompute 1, optimizer 1\nBy kind", table_text(report));
  EXPECT_PRED_FORMAT2(IsSubstring, "0 (with recompute and the optimizer)\n", table_text(report));
}

TEST(Waterfall, AddsUpWhateverTheFiguresAre) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto any = [&] {
    return random() % 4 == 0 ? std::nullopt : std::optional(static_cast<double>(random() % 40));
  };
  for (int i = 0; i < 1000; ++i) {
    Report report = healthy_on_gpu();
    Summary& summary = report.summary;
    summary.loop_ms = {any(), any(), any(), any(), any(), any(), any(), any(), any(), any()};
    summary.device_ms = {any(), any(), 0, any(), any(), any()};
    std::tie(summary.mfu, summary.optimizer_flops) = std::pair(0.1, i % 2);
    const detail::Waterfall fall = detail::waterfall_of(report).value();
    double ms = fall.at_peak.value_or(0);
    for (const detail::Portion& loss : fall.losses(0.01)) {
      ASSERT_GT(loss.ms, 0);
      ms += loss.ms;
    }
    ASSERT_NEAR(ms, 100, 1e-9);
  }
}

TEST(Waterfall, IsInMillisecondsWithoutAPeakOrWithAWrongOne) {
  for (const std::optional<double> mfu : {std::optional<double>(), std::optional(0.9)}) {
    Report report = healthy_on_cpu();
    report.summary.mfu = mfu;
    const std::string text = table_text(report);
    EXPECT_PRED_FORMAT2(IsSubstring, "\nproducts 60.0 60.0%\nother ops 31.0 31.0%\n", text);
    EXPECT_EQ(text.find("no points of MFU") != std::string::npos, mfu.has_value());
  }
}

TEST(Waterfall, ClaimsNoMoreThanIsKnown) {
  Report report = healthy_on_cpu();
  report.summary.flops_source = "incomplete";
  EXPECT_PRED_FORMAT2(IsSubstring, "other ops and uncounted products 31.0 -31.0 ≥69.0%",
                      table_text(report));
  EXPECT_PRED_FORMAT2(IsSubstring, "at the peak ≥48.0 ≥48.0%", table_text(report));
  EXPECT_PRED_FORMAT2(IsSubstring, "<td>≥48.0%</td>", page_text(report));
  report.summary.device_ms = {};
  EXPECT_PRED_FORMAT2(IsNotSubstring, "at the peak", table_text(report));
  EXPECT_PRED_FORMAT2(IsSubstring, "\nLoop: 100 ms", table_text(report));
  report.summary.device_ms.other_ops = 96;
  EXPECT_PRED_FORMAT2(IsSubstring, "products and other ops below the peak 43.0",
                      table_text(report));
}

TEST(Waterfall, IsFollowedByTheWorstFewWhoseNamesStayText) {
  Report report = healthy_on_gpu();
  EXPECT_PRED_FORMAT2(IsSubstring,
                      "\ndit.blocks.*.up mm backward 16000x10000x10000 bfloat16 40.0 80.0 32.0\n",
                      table_text(report));
  const std::string name = "\"><img src=x>\033[2J" + std::string(300, 'x');
  ProductRecord product = report.products[0];
  product.module = product.op = product.phase = product.dtype = name;
  for (int i = 1; i <= 30; ++i) {
    report.products.push_back(product);
    report.kernels.push_back({name, 2, 1.5});
    report.slow_steps.push_back({1000 + i, 86'400, 400, 100, name});
  }
  const std::string text = testing::PrintToString(report);
  for (const auto line : absl::StrSplit(text, '\n')) EXPECT_LE(line.size(), 100) << line;
  EXPECT_PRED_FORMAT2(IsNotSubstring, "\033", text);
  EXPECT_PRED_FORMAT2(IsSubstring, "step 1003", text);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "step 1004", text);
  const std::string page = page_text(report);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "<img", page);
  for (const char* part : {">1004<", "1970-01-02 00:00:00", "id=\"kernels\"", "worst 20 of 32"})
    EXPECT_PRED_FORMAT2(IsSubstring, part, page);
}

TEST(Waterfall, NamesAProductsPartAsTheTableAboveDoes) {
  Report report = healthy_on_gpu();
  ModuleRecord& part = report.modules.emplace_back();
  std::tie(part.path, part.depth, part.is_part) = std::tuple("wrapper.pipe.unet", 2, true);
  report.products[0].module = "wrapper.pipe.unet.blocks.*.up";
  EXPECT_PRED_FORMAT2(IsSubstring, "\nunet.blocks.*.up mm ", table_text(report));
  EXPECT_PRED_FORMAT2(IsSubstring, ">unet.blocks.*.up<", page_text(report));
  std::tie(part.path, report.products[0].module) = std::pair("vae.encoder", "vae.encoder.conv");
  EXPECT_PRED_FORMAT2(IsSubstring, "\nvae.encoder.conv mm ", table_text(report));
  report.products[0].module = "transformer.single_transformer_blocks.*.attn.to_q";
  EXPECT_PRED_FORMAT2(IsSubstring, "\n" + report.products[0].module + "\n mm ", table_text(report));
}

TEST(Waterfall, HasARooflineWithTheRoofsThatAreKnown) {
  Report report = healthy_on_gpu();
  report.products.push_back(scripted_product("dit.head", "forward", {1000, 1000, 8}, 1, "float32"));
  const std::string page = page_text(report);
  EXPECT_PRED_FORMAT2(IsSubstring, ">bfloat16: 100 TFLOPS<", page);
  EXPECT_PRED_FORMAT2(IsSubstring, ">1000 GB/s<", page);
  EXPECT_PRED_FORMAT2(IsNotSubstring, ">float32: ", page);  // Memory sets its only floor.
  report.run.peak_gbs.reset();
  for (ProductRecord& product : report.products) product.floor_ms.reset();
  EXPECT_PRED_FORMAT2(IsSubstring, "<circle", page_text(report));
  EXPECT_PRED_FORMAT2(IsNotSubstring, "class=\"roof\"", page_text(report));
}

TEST(Waterfall, HasARoofForTf32BesideThatOfFloat32) {
  Report report = healthy_on_gpu();
  report.run.tf32 = {.matmul = false, .convolution = true};
  for (ProductRecord& product : report.products) product.dtype = "float32";
  report.products[0].op = "aten::convolution_backward";
  report.products[0].floor_ms = 4;  // Of 3.2 TFLOP.
  for (const char* roof : {">float32: 100 TFLOPS<", ">TF32: 800 TFLOPS<"})
    EXPECT_PRED_FORMAT2(IsSubstring, roof, page_text(report));
}

TEST(Waterfall, HasARooflineOfOneDeviceThoughARankWasKilledWithoutRows) {
  const ScratchFolder folder;
  for (const int rank : {0, 1, 2}) {
    Report report = healthy_on_gpu();
    report.run = rank_of(rank, 3);
    store_rank(folder.path, report.run, {scripted_step(1, 96), scripted_step(2, 96)});
    write_file(folder.path / ("rank" + std::to_string(rank)) / "report.json", report.to_json());
  }
  fs::remove(folder.path / "rank2" / "report.json");
  write_file(folder.path / "job.json", read(folder.path).report.to_json());
  const std::string page = page_text(read(folder.path / "job.json").report);
  EXPECT_PRED_FORMAT2(IsSubstring, ">bfloat16: 100 TFLOPS<", page);
  EXPECT_PRED_FORMAT2(IsSubstring, ": 40.0 ms, 80.0 TFLOPS<", page);
  EXPECT_PRED_FORMAT2(IsSubstring, "bfloat16 40.0 80.0 ", table_text(read(folder.path).report));
}

TEST(Waterfall, SaysHowMuchTheWorstProductsLeaveOut) {
  Report report = healthy_on_gpu();
  EXPECT_PRED_FORMAT2(IsNotSubstring, "have no time", table_text(report));
  report.products[0].ms.reset();
  for (const std::string& text : {table_text(report), page_text(report)})
    EXPECT_PRED_FORMAT2(IsSubstring, "Products with 66.7% of the FLOPs have no time", text);
}

TEST(Waterfall, TellsOfALongerGapThoughTheStepsAreNoisy) {
  Report after = healthy_on_gpu();
  after.summary.time_stats_ms.value().std = 80;
  std::tie(after.summary.gap_ms, after.summary.loop_ms.data) = std::pair(44, 43);
  const std::string text = single_spaced(detail::diff_of(healthy_on_gpu(), after).text);
  EXPECT_PRED_FORMAT2(IsSubstring, "waiting for data ms 3.00 43.0", text);
  EXPECT_PRED_FORMAT2(IsSubstring, "a step went from 100 to 140 ms (+40.0%)", text);
}

TEST(Waterfall, TellsADifferenceWhichPartMoved) {
  Report after = healthy_on_gpu();
  lengthen(after, &LoopTimes::forward, &DeviceSplit::other_ops, 27);
  lengthen(after, &LoopTimes::forward, &DeviceSplit::products, -6);
  lengthen(after, &LoopTimes::forward, &DeviceSplit::transfers, 0.5);
  const std::string text = single_spaced(detail::diff_of(healthy_on_gpu(), after).text);
  EXPECT_PRED_FORMAT2(IsSubstring,
                      "\nother ops ms 27.0 54.0 +100.0% +27.0 ms, which moved most\n"
                      "products ms 60.0 54.0 -10.0% -6.00 ms\n",
                      text);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "copies", text);
  const std::string unlike = detail::diff_of(healthy_on_cpu(), after).text;
  EXPECT_PRED_FORMAT2(IsNotSubstring, "moved most", unlike);
  EXPECT_PRED_FORMAT2(IsSubstring, "waterfalls are not compared", unlike);
}

TEST(Waterfall, ExplainsARealChangeWhosePartsAreEachWithinTheNoise) {
  Report after = healthy_on_gpu();
  after.summary.time_stats_ms.value().std = 40;  // The margin is 2.86 x 40 / sqrt(20) = 25.6 ms.
  lengthen(after, &LoopTimes::forward, &DeviceSplit::other_ops, 20);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "moved most", detail::diff_of(healthy_on_gpu(), after).text);
  lengthen(after, &LoopTimes::forward, &DeviceSplit::products, 15);
  lengthen(after, &LoopTimes::forward, &DeviceSplit::transfers, 3);
  const std::string text = single_spaced(detail::diff_of(healthy_on_gpu(), after).text);
  EXPECT_PRED_FORMAT2(IsSubstring, "+20.0 ms, which moved most\nproducts ms 60.0 75.0", text);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "copies", text);
}

}  // namespace
}  // namespace flopwatch::test
