// How the hooks tell a timer where one module's time ends and another's begins.
#pragma once

#include "hooks/tape/entries.h"

namespace flopwatch::detail {

/// What a thread does besides running models.
enum class LoopActivity : uint8_t {
  none,
  optimizer,
  data,
  save,
  gc,
  profiler,
  replicas,  ///< It waits inside a model, whose replicas run on other threads.
  aside,     ///< Whatever it does, it does beside the step's thread, which need not wait for it.
};
inline constexpr size_t kLoopActivities = 8;

/// The modules that a span may or may not belong to, as nothing marks where their calls end.
struct Doubt {
  ModuleId ended = kOutside;  ///< The span follows its last weight.
  ModuleId begun = kOutside;  ///< The span precedes its first.

  auto operator<=>(const Doubt&) const = default;
};

/// A span of one thread's work, with one timed owner, one phase and one activity.
struct Segment {
  ModuleId owner = kOutside;
  Phase phase = kForward;
  LoopActivity activity = LoopActivity::none;  ///< Only the timer is told, as of the next.
  Doubt doubt = {};

  auto operator<=>(const Segment&) const = default;
};

struct Boundary {
  const ModuleTree& tree;
  Segment begun;
  size_t number;                ///< Of that segment. They count from 0 in each step.
  std::optional<size_t> ended;  ///< The same thread's segment before it, if there is one.
  /// False if the calling thread is not the segments' own, which then waits for a backward pass.
  bool on_its_thread;
};

/// The part of a timer that the hooks drive, from any thread but one call at a time.
class MarkListener {
 public:
  virtual ~MarkListener() = default;
  virtual void begin_segment(const Boundary& boundary) = 0;
  /// A segment that is still open has turned out to be another's, or in doubt.
  virtual void reassign(size_t number, ModuleId owner, Doubt doubt) = 0;
  /// The calling thread has entered or left a compiled graph, within its open segment.
  virtual void note_graph(bool /*is_inside*/) {}
  /// Kernels outside any counted op are accounted for in this segment. Without a number, it is the
  /// span before the first segment of the thread that opened the step.
  virtual void vouch_for_segment(std::optional<size_t> /*number*/) {}
  /// The user's rule stands for all kernels of this module, in every phase.
  virtual void vouch_for_module(ModuleId /*module*/) {}
};

/// For work that is counted and not timed.
class NoTimer final : public MarkListener {
  void begin_segment(const Boundary& /*boundary*/) override {}
  void reassign(size_t /*number*/, ModuleId /*owner*/, Doubt /*doubt*/) override {}
};

}  // namespace flopwatch::detail
