#pragma once

#include "flopwatch/report.h"
#include "profiler/steps/stretch.h"

namespace flopwatch::detail {

/// What the loop has said of a step.
struct StepLabel {
  int64_t number = 0;
  Status status = Status::ok;
  std::optional<int64_t> tokens = std::nullopt;
  std::optional<int64_t> samples = std::nullopt;
  std::vector<std::pair<std::string, double>> logged = {};
  double paused_ms = 0;  ///< A benchmark has left this out of the step's time.
  std::optional<double> started_at = std::nullopt;  ///< By the host's clock.
  bool is_detailed = true;
  double overhead_ms = 0;  ///< What flopwatch has added to the step and to the gap before it.
};

/// A step of which all is known.
struct EndedStep : StepLabel {
  Measured own = {};  ///< Its gap includes the evaluation.
  int64_t eval_flops = 0;
  LoopTimes loop = {};
  Course evaluation = {};
  std::optional<double> gap_other_ms = std::nullopt;
  PartTimes in_gap = {};
};

}  // namespace flopwatch::detail
