#include "profiler/timers/event_timer.h"

#include <algorithm>

#include "hooks/device.h"
#include "hooks/dispatch/counted_call.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kMaxEventsPerStep = 65'536;
// It turns timing on. Torch has renamed it from BACKEND_DEFAULT to TIMING.
constexpr auto kTimingFlag = static_cast<c10::EventFlag>(1);

}  // namespace

void EventTimer::guarded(Step& step, absl::FunctionRef<void()> action) noexcept {
  try {
    if (step.is_known) action();
  } catch (...) {
    step.is_known = false;
    const Lock lock(mutex_);
    error_ = current_error();
  }
}

std::optional<std::string> EventTimer::take_error() {
  const Lock lock(mutex_);
  return std::exchange(error_, std::nullopt);
}

void EventTimer::note_current_streams() {
  for (const c10::DeviceIndex gpu : gpus_) {
    const c10::Stream stream = current_stream(gpu);
    if (std::ranges::find(streams_, stream) == streams_.end()) streams_.push_back(stream);
  }
  open_.is_known = std::ranges::none_of(streams_, is_capturing);
}

size_t EventTimer::record(const c10::Stream& stream) {
  const Lock lock(mutex_);
  std::vector<c10::Event>& spare = spare_[stream.device_index()];
  if (spare.empty()) spare.emplace_back(c10::kCUDA, kTimingFlag);
  open_.stamps.push_back({stream, std::move(spare.back())});
  spare.pop_back();
  open_.stamps.back().event.record(stream);
  return open_.stamps.size() - 1;
}

void EventTimer::recycle(Step& step) {
  const Lock lock(mutex_);
  for (auto& [stream, event] : step.stamps)
    spare_[stream.device_index()].push_back(std::move(event));
  step = {};
}

void EventTimer::begin_step(GpuSet gpus) {
  gpus_ = indices_in(gpus);
  open_.has_segments = times_segments_;
  guarded(open_, [&] {
    note_current_streams();  // Beside those of the step before, whose work may still be running.
    if (!open_.is_known) return;
    for (const c10::Stream& stream : streams_) open_.begins.push_back(record(stream));
  });
  streams_.clear();
}

void EventTimer::begin_segment(const Boundary& boundary) {
  guarded(open_, [&] {
    // The current device need not be the module's: each op switches to that of its tensors.
    const c10::DeviceIndex gpu = boundary.tree[boundary.begun.owner].gpu;
    const c10::Stream stream = current_stream(gpu >= 0 ? gpu : gpus_.front());
    if (std::ranges::find(streams_, stream) == streams_.end() && !is_capturing(stream)) {
      streams_.push_back(stream);
    }
    if (!open_.has_segments) return;

    const c10::Stream before =
        boundary.ended ? open_.stamps[open_.segments[*boundary.ended].begin].stream : stream;
    open_.has_segments = open_.stamps.size() < kMaxEventsPerStep && !is_capturing(stream) &&
                         (before == stream || !is_capturing(before));
    if (!open_.has_segments) return;
    const size_t begin = record(stream);
    if (boundary.ended) {
      open_.segments[*boundary.ended].end = before == stream ? begin : record(before);
    }
    open_.segments.push_back({boundary.begun, begin});
  });
}

void EventTimer::reassign(size_t number, ModuleId owner, Doubt doubt) {
  if (number >= open_.segments.size()) return;
  Segment& segment = open_.segments[number].segment;
  std::tie(segment.owner, segment.doubt) = std::pair(owner, doubt);
}

void EventTimer::end_step() {
  guarded(open_, [&] {
    note_current_streams();
    if (!open_.is_known) return;
    for (const c10::Stream& stream : streams_) {
      const size_t end = open_.ends.emplace_back(record(stream));
      for (Span& span : open_.segments) {
        if (!span.end && open_.stamps[span.begin].stream == stream) span.end = end;
      }
    }
  });
  if (!open_.is_known) streams_.clear();  // One of them may be the cause.
  pending_.push_back(std::exchange(open_, {}));
}

std::optional<StepTimes> EventTimer::take(Patience patience) {
  if (pending_.empty()) return std::nullopt;
  Step& step = pending_.front();
  StepTimes times;
  bool is_done = true;
  guarded(step, [&] {
    // A stream runs in order, so the segments' events are done when these are.
    for (const auto* places : {&step.ends, &step.begins}) {
      for (const size_t place : *places) {
        is_done = is_done && step.stamps[place].event.query();
      }
    }
    if (is_done) times = measure(step);
  });
  if (!is_done && patience != Patience::give_up) return std::nullopt;

  recycle(taken_);
  taken_ = std::move(step);
  pending_.pop_front();
  if (!times.time_ms) recycle(taken_);
  if (const auto error = take_error()) {
    warn_("timer_failed", "a step has no time, since a CUDA event failed: " + *error);
  }
  return times;
}

StepTimes EventTimer::measure(const Step& step) const {
  StepTimes times;
  times.timer = "events";
  const Stamp* slowest = nullptr;
  double begin_ms = 0;
  // Events of different GPUs cannot be compared, so the step is as long as on its slowest.
  for (const size_t first : step.begins) {
    const Stamp& origin = step.stamps[first];
    const auto latest = [&](const Step& of, const std::vector<size_t>& places) {
      std::optional<double> ms;
      for (const size_t place : places) {
        const Stamp& stamp = of.stamps[place];
        if (stamp.stream.device() != origin.stream.device()) continue;
        ms = std::max(ms, std::optional(origin.event.elapsedTime(stamp.event)));
      }
      return ms;
    };
    const double begin = latest(step, step.begins).value_or(0);
    const auto end = latest(step, step.ends);
    if (!end || *end - begin <= times.time_ms) continue;
    times.time_ms = std::max(0.0, *end - begin);
    std::tie(slowest, begin_ms) = std::pair(&origin, begin);
    const auto previous_end = latest(taken_, taken_.ends);
    times.gap_ms =
        previous_end ? std::optional(std::max(0.0, begin - *previous_end)) : std::nullopt;
  }
  if (!step.has_segments) return times;
  std::vector<SegmentTime>& segments = times.segments.emplace();
  for (const auto& [segment, begin, end] : step.segments) {
    const double ms = step.stamps[begin].event.elapsedTime(step.stamps[end.value()].event);
    segments.push_back({segment, std::max(0.0, ms)});
  }
  if (slowest) place_segments(step, *slowest, begin_ms, times);
  return times;
}

// Most segments begin with the event that ends another, so the driver is seldom asked.
void EventTimer::place_segments(const Step& step, const Stamp& origin, double begin_ms,
                                StepTimes& times) {
  std::vector<std::optional<double>> ms_at(step.stamps.size());
  times.placement.segments.reserve(std::min(step.segments.size(), Placement::kMostSegments));
  for (size_t i = 0; i < step.segments.size(); ++i) {
    const auto& [segment, begin, end] = step.segments[i];
    if (step.stamps[begin].stream.device() != origin.stream.device()) {
      times.placement.is_partial = true;
      continue;
    }
    const std::optional<double> known = ms_at[begin];
    const double from_ms =
        known ? *known : origin.event.elapsedTime(step.stamps[begin].event) - begin_ms;
    const double ms = times.segments.value()[i].ms;
    ms_at[end.value()] = from_ms + ms;
    times.placement.place(segment, from_ms, ms);
  }
}

}  // namespace flopwatch::detail
