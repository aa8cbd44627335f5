#pragma once

#include <chrono>
#include <deque>

#include "profiler/timers/timer.h"

namespace flopwatch::detail {

/// The host's clock: exact on a CPU, but on a GPU it times the launches and not the work.
class HostTimer final : public Timer {
 public:
  void begin_step(GpuSet gpus) override;
  void begin_segment(const Boundary& boundary) override;
  void end_step(const StepCounts& counts) override;
  std::optional<StepTimes> take(Patience patience) override;
  /// Leaves the times of the step that has just ended unknown.
  void forget_last_step() { finished_.back() = {}; }

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Span {
    Time begin;
    std::optional<Time> end;
  };

  Time step_begin_;
  std::optional<Time> previous_end_;
  std::vector<Span> spans_;
  std::deque<StepTimes> finished_;
};

}  // namespace flopwatch::detail
