// From the work that a step launched to its times. docs/gpu.md defines them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>

#include "profiler/cupti/library.h"
#include "profiler/cupti/records.h"
#include "profiler/timers/timer.h"

namespace flopwatch::detail::cupti {

/// A step as the host saw it, on CUPTI's clock.
struct HostStep {
  struct Span {
    int64_t open;
    std::optional<int64_t> close = std::nullopt;
    /// Set if another thread ended it. Its own could not change its id then.
    std::optional<uint32_t> successor = std::nullopt;
    Segment segment = {};
    bool is_vouched = false;  ///< Its kernels outside any counted op are accounted for.
  };

  /// What a launch in the segment is tagged with.
  uint64_t id_of(size_t segment) const { return (uint64_t{serial} << 32U) | segment; }

  uint32_t serial = 0;  ///< Unique in the process, and never 0.
  int64_t begin = 0;
  int64_t end = 0;
  /// How long it took to record the step's events, and so how far they may lie from those two.
  int64_t event_slack = 0;
  std::vector<Span> segments = {};
  bool has_segments = true;  ///< Otherwise there were too many to keep.
  /// By module: the nearest one above it that gets time. Null if there is no segment.
  std::shared_ptr<const std::vector<ModuleId>> timed_parents = nullptr;
  uint64_t last_buffer = 0;
  bool ran_products = false;      ///< On a GPU.
  bool is_start_vouched = false;  ///< As a span may be, but before its thread's first segment.
  std::set<ModuleId> ruled_modules = {};
};

/// The number of the step's segment that launched `item`, if one did.
std::optional<size_t> segment_of(const Launched& item, const HostStep& step);

/// Notes in `times` the CUDA graphs that no compiled function accounts for.
void note_graphs(const HostStep& step, std::span<const Launched> work, StepTimes& times);

class Disagreement : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

/// Follows the steps of a run in order, since each begins when the work before it has ended.
class Timeline {
 public:
  /// Notes work that was launched outside any step.
  void pass(std::span<const Launched> work);
  /// Some work has not been seen, so the next step must ask its events when it began.
  void forget();

  /// `work` is in the order of launch, and may start with some from before the step. Throws
  /// Disagreement if the result does not agree with `events_ms`.
  StepTimes measure(const HostStep& step, std::span<const Launched> work, double events_ms);

 private:
  /// When the work seen so far ends, by device and stream.
  absl::flat_hash_map<uint64_t, int64_t> stream_ends_;
  std::optional<int64_t> previous_end_;
};

}  // namespace flopwatch::detail::cupti
