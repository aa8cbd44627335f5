#pragma once

#include <chrono>
#include <deque>

#include "profiler/timers/timer.h"

namespace flopwatch::detail {

/// The host's clock: exact on a CPU, but on a GPU it times the launches and not the work.
class HostTimer final : public Timer {
 public:
  void begin_step(GpuSet gpus) override;
  void mark(const Mark& mark) override;
  void name(std::span<const SegmentName> names) override;
  void end_step() override;
  void finish_step(const StepCounts& counts) override;
  std::optional<StepTimes> take(Patience patience) override;
  /// Leaves the times of the step that has just ended unknown.
  void forget_last_step() { finished_.back() = {}; }

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Span {
    size_t number;
    Time begin;
    std::optional<Time> end = std::nullopt;
    std::optional<Segment> segment = std::nullopt;
  };

  Span* find(size_t number);
  void add_time(const Span& span);

  Time step_begin_;
  uint64_t first_tick_ = 0;  ///< Of the clock that products read, at that time.
  std::optional<Time> previous_end_;
  std::vector<Span> spans_;  ///< By number. Those that have ended and have names may leave it.
  StepTimes open_;
  size_t next_folding_at_ = 0;
  std::deque<StepTimes> finished_;
};

}  // namespace flopwatch::detail
