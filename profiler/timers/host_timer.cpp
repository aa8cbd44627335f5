#include "profiler/timers/host_timer.h"

#include <c10/util/ApproximateClock.h>

#include <algorithm>

namespace flopwatch::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestToFold = 4096;

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

}  // namespace

void HostTimer::begin_step(GpuSet /*gpus*/) {
  open_.clear();
  placement_ = {};
  placement_.segments.reserve(ended_.size());
  ended_.clear();
  next_folding_at_ = kFewestToFold;
  take_collective_times();  // Those from between the steps.
  step_begin_ = Clock::now();
  first_tick_ = c10::getApproximateTime();
}

HostTimer::Open& HostTimer::open_segment(size_t number) {
  return *std::ranges::find(open_, number, &Open::number);
}

void HostTimer::end_segment(const Open& open, Time now) {
  ended_.push_back({open.segment, milliseconds(now - open.begin)});
  placement_.place(open.segment, milliseconds(open.begin - step_begin_), ended_.back().ms);
  if (ended_.size() < next_folding_at_) return;
  fold(ended_);  // Otherwise memory would grow with the calls in one long step.
  next_folding_at_ = std::max(kFewestToFold, 2 * ended_.size());
}

void HostTimer::begin_segment(const Boundary& boundary) {
  const Time now = Clock::now();
  Open& open = boundary.ended ? open_segment(*boundary.ended) : open_.emplace_back();
  if (boundary.ended) end_segment(open, now);
  open = {boundary.number, boundary.begun, now};
}

void HostTimer::reassign(size_t number, ModuleId owner, Doubt doubt) {
  Segment& segment = open_segment(number).segment;
  std::tie(segment.owner, segment.doubt) = std::pair(owner, doubt);
}

void HostTimer::end_step() {
  const uint64_t last_tick = c10::getApproximateTime();
  const Time now = Clock::now();
  StepTimes& times = finished_.emplace_back();
  times.timer = "host";
  times.time_ms = milliseconds(now - step_begin_);
  if (last_tick > first_tick_)
    times.ms_per_tick = *times.time_ms / static_cast<double>(last_tick - first_tick_);
  if (previous_end_) times.gap_ms = milliseconds(step_begin_ - *previous_end_);
  previous_end_ = now;
  times.collectives = take_collective_times();
  for (const Open& open : open_) end_segment(open, now);
  times.segments = ended_;
  times.placement = std::move(placement_);
  if (times.ms_per_tick)
    times.placement.scale = {false, static_cast<int64_t>(first_tick_), *times.ms_per_tick};
}

std::optional<StepTimes> HostTimer::take(Patience /*patience*/) {
  if (finished_.empty()) return std::nullopt;
  StepTimes times = std::move(finished_.front());
  finished_.pop_front();
  return times;
}

}  // namespace flopwatch::detail
