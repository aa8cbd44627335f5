// A step is recorded in stretches: one as a rule, and more where evaluation may interrupt it.
#pragma once

#include "hooks/face.h"
#include "profiler/devices/memory_watch.h"
#include "profiler/timers/timer.h"
#include "profiler/trace/course.h"

namespace flopwatch::detail {

using ActivityTimes = std::array<double, kLoopActivities>;

/// The work and time of one stretch, or of several together.
struct Measured {
  /// Takes in another stretch, from before or after.
  void add(Measured other);
  /// Nothing marks where a compiled backward ends, so any CUDA graph in backward may be its own.
  bool has_unseen_cuda_graph() const {
    return times.replayed_graph || (times.replayed_graph_in_backward && !has_graphs);
  }

  StepCounts counts = {};
  StepTimes times = {};
  ActivityTimes in_gap = {};  ///< The milliseconds of `times.gap_ms` that each activity has cost.
  std::optional<MemoryPeak> memory = std::nullopt;
  double own_ms = 0;  ///< What flopwatch's code took in it, by its own clock.
  bool has_graphs = false;
  Course course = {};
};

enum class Role : uint8_t {
  step,
  evaluation,
  doubt,  ///< A call without gradients, which is the step's if its neighbours make it too.
};

struct Stretch {
  Role role = Role::step;
  ModuleId entry = kOutside;  ///< The module that a call in doubt begins with.
  int64_t calls = 1;
  bool follows_replay = false;  ///< That has lengthened the gap before it.
  Measured measured = {};
  bool precedes_backward = false;
};

/// What the host did between two stretches.
struct HostGap {
  /// A device may have worked through the beginning of the gap, so only its last `gap_ms` count.
  ActivityTimes within(double gap_ms) const;

  ActivityTotals from;
  ActivityTotals to;
};

}  // namespace flopwatch::detail
