#include "profiler/timers/host_timer.h"

namespace flopwatch::detail {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

}  // namespace

void HostTimer::begin_step(GpuSet /*gpus*/) {
  spans_.clear();
  take_collective_times();  // Those from between the steps.
  step_begin_ = Clock::now();
}

void HostTimer::begin_segment(const Boundary& boundary) {
  const Time now = Clock::now();
  if (boundary.ended) spans_[*boundary.ended].end = now;
  spans_.push_back({now, std::nullopt});
}

void HostTimer::end_step(const StepCounts& /*counts*/) {
  const Time now = Clock::now();
  StepTimes& times = finished_.emplace_back();
  times.timer = "host";
  times.time_ms = milliseconds(now - step_begin_);
  if (previous_end_) times.gap_ms = milliseconds(step_begin_ - *previous_end_);
  previous_end_ = now;
  times.collectives = take_collective_times();
  std::vector<double>& segment_ms = times.segment_ms.emplace();
  segment_ms.reserve(spans_.size());
  for (const Span& span : spans_) {
    segment_ms.push_back(milliseconds(span.end.value_or(now) - span.begin));
  }
}

std::optional<StepTimes> HostTimer::take(Patience /*patience*/) {
  if (finished_.empty()) return std::nullopt;
  StepTimes times = std::move(finished_.front());
  finished_.pop_front();
  return times;
}

}  // namespace flopwatch::detail
