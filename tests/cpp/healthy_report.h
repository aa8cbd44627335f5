// A scripted report in which nothing is wrong, for tests to spoil.
#pragma once

#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {

inline ModuleRecord& add_module(Report& report, const std::string& path, int depth,
                                double forward_ms, double backward_ms) {
  ModuleRecord& module = report.modules.emplace_back();
  std::tie(module.path, module.type, module.depth, module.is_block) =
      std::tuple(path, "Block", depth, depth > 0);
  std::tie(module.forward_ms, module.backward_ms, module.std_ms) =
      std::tuple(forward_ms, backward_ms, 0.1);
  module.forward_flops = kGiga;
  module.backward_flops = backward_ms > 0 ? 2 * kGiga : 0;
  return module;
}

// Twenty steps of 100 ms, with 12 blocks of 6.
inline Report healthy() {
  Report report;
  Summary& summary = report.summary;
  std::tie(summary.steps, summary.time_ms, summary.gap_ms) = std::tuple(20, 100, 2);
  summary.time_stats_ms = TimeStats{.std = 2};
  std::tie(summary.forward_flops, summary.backward_flops) = std::pair(12 * kGiga, 24 * kGiga);
  add_module(report, "dit", 0, 26, 52);
  for (int i = 0; i < 12; ++i) add_module(report, "dit.blocks." + std::to_string(i), 1, 2, 4);
  add_module(report, "vae", 0, 3, 0);
  return report;
}

}  // namespace flopwatch::test
