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
  void reassign(size_t number, ModuleId owner, Doubt doubt) override;
  void end_step() override;
  void note_products(bool /*ran_on_gpu*/) override {}
  std::optional<StepTimes> take(Patience patience) override;
  /// Leaves the times of the step that has just ended unknown.
  void forget_last_step() { finished_.back() = {}; }

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Open {
    size_t number;
    Segment segment;
    Time begin;
  };

  Open& open_segment(size_t number);
  void end_segment(const Open& open, Time now);

  Time step_begin_;
  uint64_t first_tick_ = 0;  ///< Of the clock that products read, at that time.
  std::optional<Time> previous_end_;
  std::vector<Open> open_;  ///< One for each thread.
  std::vector<SegmentTime> ended_;
  Placement placement_;
  size_t next_folding_at_ = 0;
  std::deque<StepTimes> finished_;
};

}  // namespace flopwatch::detail
