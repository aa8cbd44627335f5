#include "profiler/cupti/timeline.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>

#include "profiler/cupti/coverage.h"

namespace flopwatch::detail::cupti {
namespace {

using Type = Activity::Type;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

double to_ms(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

uint64_t stream_of(const Activity& work) { return (uint64_t{work.device} << 32U) | work.stream; }

// The streams that a step used.
class Streams {
 public:
  struct Use {
    int64_t compute = 0;
    int64_t first_start = kNever;
    int64_t end = 0;
    bool communicates = false;
    bool is_main = false;  ///< It has done most of its device's compute.
  };

  explicit Streams(std::span<const Launched> work) {
    for (const Launched& item : work) {
      Use& use = uses_[stream_of(item)];
      use.compute += item.type == Type::compute ? item.end - item.start : 0;
      use.first_start = std::min(use.first_start, item.start);
      use.end = std::max(use.end, item.end);
      use.communicates |= item.type == Type::communication;
    }
    std::map<uint64_t, Use*> mains;
    for (auto& [stream, use] : uses_) {
      Use*& main = mains[stream >> 32U];
      if (!main || std::tie(use.compute, use.end) > std::tie(main->compute, main->end)) main = &use;
    }
    for (const auto& [device, main] : mains) main->is_main = true;
  }

  /// Collectives and copies on a side stream run on beside the modules that follow.
  bool is_waited_for(const Launched& item) const {
    const Use& use = uses_.at(stream_of(item));
    return use.is_main || (item.type == Type::compute && !use.communicates);
  }
  bool is_main(const Launched& item) const { return uses_.at(stream_of(item)).is_main; }
  const absl::flat_hash_map<uint64_t, Use>& uses() const { return uses_; }

 private:
  absl::flat_hash_map<uint64_t, Use> uses_;
};

// A segment starts when the host has opened it and the work launched before has ended, or with its
// first kernel if that runs beside such work. It ends when the host has closed it and its own work
// has ended. On one stream that is what a pair of events measures.
//
// A kernel on a side stream starts only a segment that has none on a main one. FSDP2 prepares a
// block's weights there, while the blocks before it are still running.
std::vector<SegmentTime> segment_times(const HostStep& step, std::span<const Launched> work,
                                       const Streams& streams, int64_t begin,
                                       Placement& placement) {
  struct Ends {
    int64_t earlier_work = 0;
    int64_t first_start = kNever;
    int64_t first_side_start = kNever;
    int64_t last_end = 0;
  };
  std::vector<Ends> ends(step.segments.size() + 1);
  size_t opened = 0;
  for (const Launched& item : work) {
    if (!streams.is_waited_for(item)) continue;
    while (opened < step.segments.size() && step.segments[opened].open <= item.launched_at)
      ++opened;
    ends[opened].earlier_work = std::max(ends[opened].earlier_work, item.end);
    if (const auto index = segment_of(item, step)) {
      int64_t& first =
          streams.is_main(item) ? ends[*index].first_start : ends[*index].first_side_start;
      first = std::min(first, item.start);
      ends[*index].last_end = std::max(ends[*index].last_end, item.end);
    }
  }
  std::vector<SegmentTime> times;
  int64_t frontier = begin;
  for (size_t i = 0; i < step.segments.size(); ++i) {
    const HostStep::Span& span = step.segments[i];
    frontier = std::max({frontier, ends[i].earlier_work, span.open});
    const bool is_on_side = ends[i].first_start == kNever;
    const int64_t start =
        std::min(frontier, is_on_side ? ends[i].first_side_start : ends[i].first_start);
    const int64_t end = std::max({start, span.close.value_or(step.end), ends[i].last_end});
    times.push_back({span.segment, to_ms(end - start)});
    placement.place(span.segment, to_ms(start - begin), to_ms(end - start));
  }
  return times;
}

TracedKernel traced_kernel(const Launched& item, const Segment& segment) {
  return {.launched_at = item.launched_at,
          .start = item.start,
          .end = item.end,
          .name = item.name,
          .owner = segment.owner,
          .device = item.device,
          .is_extra = segment.phase == kRecompute || segment.activity == LoopActivity::optimizer,
          .is_in_counted_call = (item.id & kInCountedCall) != 0,
          .is_named_like_product = item.product_name != nullptr};
}

void add_busy_times(const HostStep& step, std::span<const Launched> work, int64_t begin,
                    int64_t end, StepTimes& times) {
  std::vector<const Launched*> by_start;
  by_start.reserve(work.size());
  for (const Launched& item : work) by_start.push_back(&item);
  if (!std::ranges::is_sorted(by_start, {}, &Activity::start)) {
    std::ranges::stable_sort(by_start, {}, &Activity::start);
  }

  struct Device {
    Coverage busy, communication, compute, kernels, all_but_transfers;
  };
  std::map<uint16_t, Device> devices;
  std::vector<Coverage> modules(step.timed_parents ? step.timed_parents->size() : 0);
  std::vector<TracedKernel>& kernels = times.kernels.emplace();
  kernels.reserve(work.size());
  for (const Launched* item : by_start) {
    Device& device = devices[item->device];
    const int64_t start = std::max(item->start, begin);
    device.busy.add(start, item->end);
    if (!item->is_transfer) device.all_but_transfers.add(start, item->end);
    if (item->type != Type::memory) {
      device.kernels.add(start, item->end);
      (item->type == Type::compute ? device.compute : device.communication).add(start, item->end);
    }
    const auto segment = segment_of(*item, step);
    if (item->type == Type::compute)
      kernels.push_back(
          traced_kernel(*item, segment ? step.segments[*segment].segment : Segment{}));
    for (ModuleId id = segment ? step.segments[*segment].segment.owner : kOutside; id != kOutside;
         id = (*step.timed_parents)[id]) {
      modules[id].add(item->start, item->end);
    }
  }

  if (devices.empty()) devices[0] = {};
  for (const auto& [index, device] : devices) {
    times.devices.push_back({absl::StrCat("cuda:", index), to_ms(device.busy.length()),
                             to_ms(end - begin - device.busy.length()),
                             to_ms(device.communication.length()),
                             to_ms(device.kernels.length() - device.compute.length())});
    times.exposed_transfer_ms += to_ms(device.busy.length() - device.all_but_transfers.length());
  }
  for (ModuleId id = 1; std::cmp_less(id, modules.size()); ++id) {
    if (modules[id].length() > 0)
      times.module_busy_ms.emplace_back(id, to_ms(modules[id].length()));
  }
}

// When a step began and ended. Its events follow the main streams, which may or may not have waited
// for the others, so each has a range.
struct Bounds {
  int64_t earliest_begin;
  int64_t begin;
  int64_t latest_begin;
  int64_t first_work;  ///< On a main stream.
  int64_t earliest_end;
  int64_t end;
};

void check_against_events(const Bounds& bounds, const HostStep& step, double events_ms) {
  const double tolerance = 0.25 + (0.02 * events_ms) + to_ms(step.event_slack);
  if (events_ms < to_ms(bounds.earliest_end - bounds.latest_begin) - tolerance ||
      events_ms > to_ms(bounds.end - bounds.earliest_begin) + tolerance) {
    throw Disagreement(absl::StrFormat("it gave a step %.3f ms, and CUDA events gave it %.3f",
                                       to_ms(bounds.end - bounds.begin), events_ms));
  }
}

}  // namespace

std::optional<size_t> segment_of(const Launched& item, const HostStep& step) {
  const uint64_t id = item.id & ~(kInCompiledGraph | kInCountedCall);
  size_t index = id & 0xFFFF'FFFF;
  // Autograd's threads keep their last id when a step ends.
  if (id != step.id_of(index) || index >= step.segments.size()) return std::nullopt;
  while (true) {
    const HostStep::Span& span = step.segments[index];
    if (!span.successor || item.launched_at < span.close) return index;
    index = *span.successor;
  }
}

void note_graphs(const HostStep& step, std::span<const Launched> work, StepTimes& times) {
  for (const Launched& item : work) {
    if (!item.is_from_graph || (item.id & kInCompiledGraph) != 0) continue;
    const auto index = segment_of(item, step);
    const bool is_backward = index && step.segments[*index].segment.phase == kBackward;
    (is_backward ? times.replayed_graph_in_backward : times.replayed_graph) = true;
  }
}

void Timeline::pass(std::span<const Launched> work) {
  for (const Launched& item : work) {
    int64_t& end = stream_ends_[stream_of(item)];
    end = std::max(end, item.end);
  }
}

void Timeline::forget() { *this = {}; }

StepTimes Timeline::measure(const HostStep& step, std::span<const Launched> work,
                            double events_ms) {
  const auto first = std::ranges::lower_bound(work, step.begin, {}, &Launched::launched_at);
  pass({work.begin(), first});
  work = {first, work.end()};
  absl::erase_if(stream_ends_, [&](const auto& entry) { return entry.second <= step.begin; });

  const Streams streams(work);
  Bounds bounds{kNever, step.begin, step.begin, kNever, step.end, step.end};
  int64_t main_compute = -1;
  for (const auto& [stream, use] : streams.uses()) {
    bounds.end = std::max(bounds.end, use.end);
    if (!use.is_main) continue;
    const auto earlier = stream_ends_.find(stream);
    const int64_t free_at = earlier == stream_ends_.end() ? step.begin : earlier->second;
    bounds.earliest_begin = std::min(bounds.earliest_begin, free_at);
    bounds.first_work = std::min(bounds.first_work, use.first_start);
    if (use.compute > main_compute) bounds.earliest_end = std::max(step.end, use.end);
    main_compute = std::max(main_compute, use.compute);
  }
  for (const auto& [stream, end] : stream_ends_) {
    bounds.latest_begin = std::max(bounds.latest_begin, end);
  }
  if (work.empty()) bounds.earliest_begin = step.begin;
  bounds.begin = std::max(bounds.earliest_begin, previous_end_.value_or(0));
  if (!previous_end_) {
    // Work that was not traced may have held it up, though not beyond its own first kernel.
    const int64_t by_events = bounds.earliest_end - static_cast<int64_t>(events_ms * 1e6);
    bounds.begin = std::max(bounds.begin, std::min(by_events, bounds.first_work));
    bounds.latest_begin = std::max(bounds.latest_begin, bounds.begin);
  }
  bounds.end = std::max(bounds.end, bounds.begin);
  check_against_events(bounds, step, events_ms);

  StepTimes times;
  times.timer = "cupti";
  times.time_ms = to_ms(bounds.end - bounds.begin);
  if (previous_end_) times.gap_ms = to_ms(bounds.begin - *previous_end_);
  times.placement.scale = {true, bounds.begin, to_ms(1)};
  if (step.has_segments)
    times.segments = segment_times(step, work, streams, bounds.begin, times.placement);
  add_busy_times(step, work, bounds.begin, bounds.end, times);
  pass(work);
  previous_end_ = bounds.end;
  return times;
}

}  // namespace flopwatch::detail::cupti
