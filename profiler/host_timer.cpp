#include "profiler/host_timer.h"

namespace flopwatch::detail {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

}  // namespace

void HostTimer::begin_step() {
  spans_.clear();
  step_begin_ = Clock::now();
}

void HostTimer::begin_segment(std::optional<size_t> ended) {
  const Time now = Clock::now();
  if (ended) spans_[*ended].end = now;
  spans_.push_back({now, std::nullopt});
}

void HostTimer::end_step() {
  const Time now = Clock::now();
  StepTimes& times = finished_.emplace_back();
  times.time_ms = milliseconds(now - step_begin_);
  if (previous_end_) times.gap_ms = milliseconds(step_begin_ - *previous_end_);
  previous_end_ = now;
  times.segment_ms.reserve(spans_.size());
  for (const Span& span : spans_) {
    times.segment_ms.push_back(milliseconds(span.end.value_or(now) - span.begin));
  }
}

std::optional<StepTimes> HostTimer::take(bool /*wait*/) {
  if (finished_.empty()) return std::nullopt;
  StepTimes times = std::move(finished_.front());
  finished_.pop_front();
  return times;
}

}  // namespace flopwatch::detail
