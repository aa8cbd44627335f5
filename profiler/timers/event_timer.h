#pragma once

#include <absl/functional/function_ref.h>
#include <c10/core/Event.h>

#include <deque>
#include <map>

#include "common/mutex.h"
#include "profiler/timers/timer.h"

namespace flopwatch::detail {

/// CUDA events. A span runs from event to event on one stream, with any idle time between them.
///
/// A step follows the stream that is current when it ends. If its models have run only on other
/// streams of that GPU, it follows those too. Any other stream counts once one of these waits for
/// it.
///
/// An error of the device leaves a step's times unknown, and never throws.
class EventTimer final : public Timer {
 public:
  explicit EventTimer(Warn warn) : warn_(std::move(warn)) {}

  void begin_step(GpuSet gpus) override;
  void mark(const Mark& mark) override;
  void name(std::span<const SegmentName> names) override;
  void note_graph(bool is_inside) override;
  void end_step() override;
  void finish_step(const StepCounts& counts) override;
  std::optional<StepTimes> take(Patience patience) override;
  /// For the open step, which then takes two events for each stream.
  void leave_segments_untimed() { open_.has_segments = false; }

 private:
  struct Stamp {
    c10::Stream stream;
    c10::Event event;
  };
  /// Places in a step's stamps.
  struct Span {
    size_t begin;
    std::optional<size_t> end = std::nullopt;
    Segment segment = {};
  };
  struct Step {
    std::vector<Stamp> stamps;
    std::vector<size_t> begins;  ///< One for each stream that it may come to follow.
    std::vector<size_t> ends;    ///< One for each that it has followed.
    std::vector<Span> segments;
    bool has_segments = false;
    bool is_known = true;
  };

  void guarded(Step& step, absl::FunctionRef<void()> action) noexcept;
  std::optional<Notice> take_error();
  c10::Stream stream_of(const Mark& mark) const;
  std::vector<c10::Stream> followed_streams() const;
  void end_open_segments();
  size_t record(const c10::Stream& stream);
  void recycle(Step& step);
  StepTimes measure(const Step& step) const;
  /// The step began `begin_ms` after `origin`.
  static void place_segments(const Step& step, const Stamp& origin, double begin_ms,
                             StepTimes& times);

  const Warn warn_;

  std::vector<c10::DeviceIndex> gpus_;
  c10::DeviceIndex openers_gpu_ = 0;  ///< The current one of the step's thread, if it has several.
  std::vector<c10::Stream> model_streams_;  ///< Of the open step.
  std::vector<c10::Stream> followed_;       ///< By the last step.
  Step open_;
  std::deque<Step> pending_;
  Step taken_;  ///< The last one, for the gap.

  Mutex mutex_;  // A report may take results while another thread begins a segment.
  /// An event stays with its GPU.
  std::map<c10::DeviceIndex, std::vector<c10::Event>> spare_ ABSL_GUARDED_BY(mutex_);
  std::optional<Notice> error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace flopwatch::detail
