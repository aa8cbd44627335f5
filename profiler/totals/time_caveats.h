#pragma once

#include "profiler/steps/ended_step.h"

namespace flopwatch::detail {

/// Sums, over some steps, what a reader must know of their modules' times.
class TimeCaveats {
 public:
  void add(const EndedStep& step);
  /// `summary` is that of the same steps.
  std::vector<Warning> warnings(const Summary& summary, const ModuleTree& tree) const;

 private:
  std::optional<Warning> doubt(double step_ms, const ModuleTree& tree) const;

  int64_t steps_ = 0;
  double paused_ms_ = 0;
  bool is_on_gpu_ = false;
  int64_t overfull_steps_ = 0;  ///< On a GPU, whose modules do not fit in them.
  ByModule<double> doubt_ms_;
  const char* why_untimed_ = nullptr;  ///< The latest step's reason.
};

}  // namespace flopwatch::detail
