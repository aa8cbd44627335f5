#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace flopwatch {

/// Name the fields that you set: `{.output = "runs/wan", .log_every = 10}`.
struct Options {
  // Designated initialisers depend on the order of the fields, so new ones go at the end.

  /// The folder for steps.jsonl, report.json, report.html and the CSVs. Empty writes nothing. The
  /// files are written on a thread of their own.
  std::filesystem::path output = {};
  /// This many first steps stay out of the summary.
  int64_t warmup_steps = 1;
  /// Rank 0 prints a line to stderr every so many steps. 0 is silent.
  int64_t log_every = 0;
  /// Type names or path globs of the blocks. By default they are the outermost repeated composite
  /// children of a list or sequence.
  std::vector<std::string> blocks = {};
  /// A step's record lists its blocks every so many steps, at some 500 bytes each. 0 means never.
  int64_t blocks_every = 10;
  /// Times every module, not only models and blocks. Costs a timer reading at each boundary.
  bool time_all = false;
  /// "cupti", "events" or "host". For work on a GPU, "auto" takes the first of them that works.
  std::string timer = "auto";
  /// One device's peak, for `mfu` and `hfu`. By default a known GPU's dense peak for each dtype.
  std::optional<double> peak_tflops = std::nullopt;
  /// "dense" counts attention whatever its mask; "half" only what a causal or window flag leaves;
  /// "mask" also leaves out what a mask tensor or a block mask does, at a few kernels for each
  /// mask.
  std::string causal = "dense";
  /// Estimates norms, activations and gates in `elementwise_flops`. Intercepts many more ops.
  bool elementwise = false;
  /// Marks steps, phases, models and blocks as NVTX ranges, for Nsight Systems.
  bool nvtx = false;
  /// Every rank prints the lines of `log_every`.
  bool log_all_ranks = false;
  /// Both or neither, as from a process group. By default those in torchrun's or Slurm's variables.
  std::optional<int> rank = std::nullopt;
  std::optional<int> world_size = std::nullopt;
  /// Type names or path globs of the models inside an attached one. By default they are its
  /// children that hold blocks, at the first level where there are several.
  std::vector<std::string> parts = {};
  /// One device's memory bandwidth in GB/s, for the `floor_ms` of products. By default a known
  /// GPU's.
  std::optional<double> peak_gbs = std::nullopt;
  /// The share of the steps' time that detail may cost, such as the times of products. Counts are
  /// exact in every step. 1 makes every step detailed.
  double max_overhead = 0.01;
};

}  // namespace flopwatch
