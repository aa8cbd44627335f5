// Samples of the stack of the loop's thread, on their way from the front end to a step.
#pragma once

#include <chrono>

#include "profiler/marking/chain.h"
#include "profiler/timers/timer.h"

namespace flopwatch::detail {

using HostTime = std::chrono::steady_clock::time_point;

/// Ticks of a clock that have found the thread in one place. Several come at once after a long
/// call.
struct StackSample {
  const Place* place = nullptr;
  bool is_in_model = false;
  bool is_evaluating = false;  ///< Gradients are off, or a model that trains is in `eval()` mode.
  double ms = 0;
  int64_t ticks = 1;
  HostTime last_tick = {};
  // The log sets these two, from the marks of a GPU's timer.
  std::optional<size_t> segment = std::nullopt;
  std::optional<HostTime> segment_end = std::nullopt;
};

/// One thread of the process is sampled. It is the one that calls this.
void add_sample(StackSample sample);
/// Whether the calling thread is that one, from now on.
void set_sampled(bool is_sampled);
bool is_sampled();
void note_mark_for_samples(const Mark& mark);
/// Those since the last call, at the end of a stretch.
std::vector<StackSample> take_samples();

struct SampledTime {
  const Place* place;
  bool is_in_model;
  bool is_in_gap;
  bool is_evaluating;
  double ms;
};
void add_to(std::vector<SampledTime>& times, const SampledTime& more);

/// What the samples of a stretch and of the gap before it have cost. A GPU may have worked through
/// the beginning of a gap or a segment, so only as much of its end counts as the timer gives it.
std::vector<SampledTime> times_of(std::span<const StackSample> samples, HostTime began,
                                  const StepTimes& times);

}  // namespace flopwatch::detail
