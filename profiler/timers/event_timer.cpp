#include "profiler/timers/event_timer.h"

#include <algorithm>
#include <ranges>

#include "hooks/face.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kMaxEventsPerStep = 65'536;
// It turns timing on. Torch has renamed it from BACKEND_DEFAULT to TIMING.
constexpr auto kTimingFlag = static_cast<c10::EventFlag>(1);

void add_once(std::vector<c10::Stream>& streams, const c10::Stream& stream) {
  if (std::ranges::find(streams, stream) == streams.end()) streams.push_back(stream);
}

}  // namespace

void EventTimer::guarded(Step& step, absl::FunctionRef<void()> action) noexcept {
  try {
    if (step.is_known) action();
  } catch (...) {
    step.is_known = false;
    const Lock lock(mutex_);
    error_ = current_device_error();
  }
}

std::optional<Notice> EventTimer::take_error() {
  const Lock lock(mutex_);
  return std::exchange(error_, std::nullopt);
}

// The current device need not be the module's, as each op switches to that of its tensors. But a
// thread that has a GPU of its own works there, as those of DataParallel do.
c10::Stream EventTimer::stream_of(const Mark& mark) const {
  if (gpus_.size() > 1) {
    const c10::DeviceIndex own = current_gpu();
    if (own != openers_gpu_ && std::ranges::count(gpus_, own) > 0) return current_stream(own);
  }
  const c10::DeviceIndex gpu = mark.tree[mark.guess.owner].gpu;
  return current_stream(gpu >= 0 ? gpu : gpus_.front());
}

std::vector<c10::Stream> EventTimer::followed_streams() const {
  std::vector<c10::Stream> streams;
  for (const c10::DeviceIndex gpu : gpus_) {
    const c10::Stream current = streams.emplace_back(current_stream(gpu));
    if (std::ranges::find(model_streams_, current) != model_streams_.end()) continue;
    std::ranges::copy_if(model_streams_, std::back_inserter(streams),
                         [&](const c10::Stream& each) { return each.device_index() == gpu; });
  }
  return streams;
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
  open_ = {};
  open_.has_segments = true;
  model_streams_.clear();
  // The streams of the step before may still be at work.
  std::vector<c10::Stream> streams = std::exchange(followed_, {});
  guarded(open_, [&] {
    if (gpus_.size() > 1) openers_gpu_ = current_gpu();
    std::erase_if(streams, is_capturing);
    for (const c10::DeviceIndex gpu : gpus_) add_once(streams, current_stream(gpu));
    open_.is_known = std::ranges::none_of(streams, is_capturing);
    if (!open_.is_known) return;
    for (const c10::Stream& stream : streams) open_.begins.push_back(record(stream));
  });
}

void EventTimer::mark(const Mark& mark) {
  const bool is_of_model =
      mark.guess.owner != kOutside && mark.guess.activity == LoopActivity::none;
  if (!is_of_model && !open_.has_segments) return;
  guarded(open_, [&] {
    const c10::Stream stream = stream_of(mark);
    if (is_of_model) add_once(model_streams_, stream);
    if (!open_.has_segments) return;

    const c10::Stream before =
        mark.ended ? open_.stamps[open_.segments.at(*mark.ended).begin].stream : stream;
    open_.has_segments = open_.stamps.size() < kMaxEventsPerStep && !is_capturing(stream) &&
                         (before == stream || !is_capturing(before));
    if (!open_.has_segments) return;
    const size_t begin = record(stream);
    if (mark.ended) {
      open_.segments[*mark.ended].end = before == stream ? begin : record(before);
    }
    open_.segments.push_back({begin});
  });
}

// A graph's launch calls no module, and is the models' work all the same.
void EventTimer::note_graph(bool is_inside) {
  if (!is_inside) return;
  guarded(open_, [&] {
    add_once(model_streams_, current_stream(gpus_.size() > 1 ? current_gpu() : gpus_.front()));
  });
}

void EventTimer::name(std::span<const SegmentName> names) {
  for (const auto& [number, segment] : names) {
    if (number < open_.segments.size()) open_.segments[number].segment = segment;
  }
}

void EventTimer::end_open_segments() {
  std::vector<size_t> ends = open_.ends;
  for (Span& span : open_.segments) {
    if (span.end || !open_.has_segments) continue;
    const c10::Stream stream = open_.stamps[span.begin].stream;
    const auto found =
        std::ranges::find(ends, stream, [&](size_t place) { return open_.stamps[place].stream; });
    if (found != ends.end()) {
      span.end = *found;
    } else if (is_capturing(stream)) {
      open_.has_segments = false;
    } else {
      span.end = ends.emplace_back(record(stream));
    }
  }
}

void EventTimer::end_step() {
  guarded(open_, [&] {
    std::erase_if(model_streams_, is_capturing);
    const std::vector<c10::Stream> streams = followed_streams();
    open_.is_known = std::ranges::none_of(streams, is_capturing);
    if (!open_.is_known) return;
    for (const c10::Stream& stream : streams) open_.ends.push_back(record(stream));
    end_open_segments();
    followed_ = streams;
  });
}

void EventTimer::finish_step(const StepCounts& /*counts*/) { pending_.push_back(std::move(open_)); }

std::optional<StepTimes> EventTimer::take(Patience patience) {
  if (pending_.empty()) return std::nullopt;
  Step& step = pending_.front();
  StepTimes times;
  bool is_done = true;
  guarded(step, [&] {
    const SpareCaptures spare;
    // A stream runs in order, so only the last event of each is asked.
    std::vector<c10::Stream> asked;
    for (const Stamp& stamp : std::views::reverse(step.stamps)) {
      if (!is_done || std::ranges::find(asked, stamp.stream) != asked.end()) continue;
      asked.push_back(stamp.stream);
      is_done = stamp.event.query();
    }
    if (is_done) times = measure(step);
  });
  if (!is_done && patience != Patience::give_up) return std::nullopt;

  recycle(taken_);
  taken_ = std::move(step);
  pending_.pop_front();
  if (!times.time_ms) recycle(taken_);
  if (const auto error = take_error()) warn_(*error);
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
        ms = std::max(ms, std::optional(place == first && &of == &step
                                            ? 0
                                            : origin.event.elapsedTime(stamp.event)));
      }
      return ms;
    };
    const std::optional<double> previous_end = latest(taken_, taken_.ends);
    const double begin = std::max(latest(step, step.begins), previous_end).value_or(0);
    const auto end = latest(step, step.ends);
    if (!end || *end - begin <= times.time_ms) continue;
    times.time_ms = std::max(0.0, *end - begin);
    std::tie(slowest, begin_ms) = std::pair(&origin, begin);
    times.gap_ms = previous_end ? std::optional(begin - *previous_end) : std::nullopt;
  }
  if (!step.has_segments) return times;
  std::vector<SegmentTime>& segments = times.segments.emplace();
  for (const auto& [begin, end, segment] : step.segments) {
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
    const auto& [begin, end, segment] = step.segments[i];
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
