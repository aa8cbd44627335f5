#pragma once

#include <chrono>
#include <deque>

#include "profiler/timer.h"

namespace flopwatch::detail {

/// The host's clock: exact on a CPU, but on a GPU it times the launches and not the work.
class HostTimer final : public Timer {
 public:
  std::string name() const override { return "host"; }
  void begin_step() override;
  void begin_segment(std::optional<size_t> ended) override;
  void end_step() override;
  std::optional<StepTimes> take(bool wait) override;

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
