// Scripted reports that have a waterfall and products, in which nothing is wrong.
#pragma once

#include <algorithm>
#include <tuple>

#include "reports/fields.h"

namespace flopwatch::test {

/// One call of a matrix product on a device with 100 TFLOPS and 1,000 GB/s.
inline ProductRecord scripted_product(const char* module, const char* phase,
                                      std::vector<int64_t> shape, double ms,
                                      const std::string& dtype = "bfloat16") {
  const bool is_batched = shape.size() == 4;
  const int64_t batch = is_batched ? shape[0] : 1;
  const int64_t m = shape.end()[-3], k = shape.end()[-2], n = shape.end()[-1];
  const int64_t flops = 2 * batch * m * k * n;
  const int64_t bytes = (dtype == "float32" ? 4 : 2) * batch * ((m * k) + (k * n) + (m * n));
  return {is_batched ? "aten::bmm" : "aten::mm",
          phase,
          module,
          std::move(shape),
          dtype,
          1,
          flops,
          bytes,
          ms,
          static_cast<double>(flops) / ms / 1e9,
          std::max(static_cast<double>(flops) / 1e11, static_cast<double>(bytes) / 1e9)};
}

/// Twenty steps of 96 ms with gaps of 4, and 4.8 TFLOP, which take 48 ms at the peak.
inline Report healthy_on_gpu() {
  Report report;
  std::tie(report.run.device, report.run.device_name, report.run.timer, report.run.peak_gbs) =
      std::tuple("cuda:0", "Some GPU", "cupti", 1000);
  Summary& summary = report.summary;
  std::tie(summary.steps, summary.time_ms, summary.gap_ms, summary.mfu) =
      std::tuple(20, 96, 4, 0.5);
  summary.time_stats_ms = TimeStats{.std = 1, .p50 = 96, .max = 96};
  std::tie(summary.forward_flops, summary.backward_flops, summary.flops_by_kind.matmul) =
      std::tuple(1'600'000'000'000, 3'200'000'000'000, 4'800'000'000'000);
  summary.loop_ms = {30, 60, 0, 5, 3, 0, 0, 0, 0, 2};
  summary.device_ms = {60, 0, 30, 0, 0, 6};
  summary.cells_ms = {{"forward.products", 20},
                      {"forward.other_ops", 9},
                      {"forward.idle", 1},
                      {"backward.products", 40},
                      {"backward.other_ops", 17},
                      {"backward.idle", 3},
                      {"optimizer.other_ops", 3},
                      {"optimizer.idle", 2},
                      {"data.gap", 3},
                      {"other.other_ops", 1},
                      {"other.gap", 1}};
  summary.gap_other_ms = 1;
  ModuleRecord& model = report.modules.emplace_back();
  std::tie(model.path, model.type, model.parameters, model.execution) =
      std::tuple("dit", "Dit", 1'000'000, Execution::eager);
  std::tie(model.forward_flops, model.backward_flops, model.forward_ms, model.backward_ms,
           model.busy_ms) = std::tuple(summary.forward_flops, summary.backward_flops, 30, 60, 86);
  report.products = {scripted_product("dit.blocks.*.up", "backward", {16'000, 10'000, 10'000}, 40),
                     scripted_product("dit.blocks.*.up", "forward", {8000, 10'000, 10'000}, 20)};
  return report;
}

/// The same with the host's clock, which knows no idle time.
inline Report healthy_on_cpu() {
  Report report = healthy_on_gpu();
  std::tie(report.run.device, report.run.device_name, report.run.timer) =
      std::tuple("cpu", std::nullopt, "host");
  report.summary.device_ms = {60, 0, 36, std::nullopt, std::nullopt, std::nullopt};
  report.summary.cells_ms = {{"forward.products", 20},   {"forward.other_ops", 10},
                             {"backward.products", 40},  {"backward.other_ops", 20},
                             {"optimizer.other_ops", 5}, {"data.gap", 3},
                             {"other.other_ops", 1},     {"other.gap", 1}};
  report.modules[0].busy_ms.reset();
  for (ProductRecord& product : report.products) product.dtype = "float32";
  return report;
}

using LoopPart = std::optional<double> LoopTimes::*;
using DevicePart = std::optional<double> DeviceSplit::*;

inline double& cell_of(Summary& summary, const std::string& name) {
  TimeCells& cells = summary.cells_ms.value();
  const auto found = std::ranges::find(cells, name, &TimeCells::value_type::first);
  return found != cells.end() ? found->second : cells.emplace_back(name, 0).second;
}

template <typename Record>
std::string key_of(std::optional<double> Record::* member) {
  std::string name;
  detail::for_each_key<Record>([&](const detail::Key& key, auto each) {
    if (each == member) name = key.name;
  });
  return name;
}

/// Makes every step `ms` longer, in these two parts.
inline void lengthen(Report& report, LoopPart loop, DevicePart device, double ms) {
  Summary& summary = report.summary;
  const double before = summary.time_ms.value();
  summary.time_ms = before + ms;
  summary.mfu = summary.mfu.value() * before / (before + ms);
  summary.loop_ms.*loop = (summary.loop_ms.*loop).value_or(0) + ms;
  summary.device_ms.*device = (summary.device_ms.*device).value_or(0) + ms;
  cell_of(summary, key_of(loop) + "." + key_of(device)) += ms;
  if (loop == &LoopTimes::forward) report.modules[0].forward_ms.value() += ms;
}

/// Adds it to every step's forward, and its FLOPs to `kind`.
inline void add_product(Report& report, const ProductRecord& product,
                        int64_t FlopsByKind::* kind = &FlopsByKind::matmul) {
  lengthen(report, &LoopTimes::forward, &DeviceSplit::products, product.ms.value());
  report.summary.flops_by_kind.*kind += product.flops;
  report.products.insert(report.products.begin(), product);
}

}  // namespace flopwatch::test
