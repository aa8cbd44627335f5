#include "hooks/graphs/captures.h"

#include <absl/cleanup/cleanup.h>

#include "flopwatch/counted_graph.h"
#include "hooks/dispatch/counted_call.h"
#include "hooks/dispatch/interception.h"

namespace flopwatch::detail {
namespace {

struct CaptureTarget {
  std::weak_ptr<Recording> recording;
  Settings settings;
  uint64_t forks = 0;
};

struct NewestTarget {
  Mutex mutex;
  CaptureTarget target ABSL_GUARDED_BY(mutex);
};

// Never destroyed, like the open step.
NewestTarget& newest_target() {
  static auto* newest = new NewestTarget;
  return *newest;
}

CaptureTarget capture_target() {
  NewestTarget& newest = newest_target();
  const Lock lock(newest.mutex);
  return newest.target.forks == forks() ? newest.target : CaptureTarget();
}

}  // namespace

void record_captures_in(const std::shared_ptr<Recording>& recording, const Settings& settings) {
  NewestTarget& newest = newest_target();
  const Lock lock(newest.mutex);
  newest.target = {recording, settings, forks()};
}

struct CapturedWork::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { end(); }  // An exception may have ended the capture.

  void begin() {
    recording = open_recording();
    const CaptureTarget target = recording ? CaptureTarget() : capture_target();
    if (!recording) {
      recording = target.recording.lock();
      if (!recording) return;
      intercept_new_ops();
      open_step(recording, {timer, costs, target.settings, nullptr, /*gives_way=*/true});
      own_step = recording->step();
    }
    recording->divert_to(capture);
  }

  // If a step has begun or ended meanwhile, some work may have fallen between two steps.
  void end() noexcept {
    if (!recording) return;
    const uint64_t step = recording->step();
    recording->divert_to(nullptr);
    is_whole = own_step == 0 ? step != 0 : step == own_step;
    if (own_step != 0 && is_whole) {
      close_step(*recording);
      recording->read_step();
    }
    recording.reset();
  }

  const std::shared_ptr<Capture> capture = std::make_shared<Capture>();
  bool is_whole = false;

  // These serve while the capture lasts.
  std::shared_ptr<Recording> recording;
  uint64_t own_step = 0;
  NoTimer timer;
  const PeakCosts costs;
};

// What is hidden is counted by other means, as are the graphs that a compiler captures.
void CapturedWork::begin() noexcept {
  state_.reset();
  if (is_disabled() || is_hidden()) return;
  try {
    state_ = std::make_shared<State>();
    state_->begin();
  } catch (...) {
    recorder::warn("internal_error", current_error());
  }
}

void CapturedWork::end() noexcept {
  if (state_) state_->end();
}

void CapturedWork::replay(const std::function<void()>& launch) const {
  if (!is_countable()) {
    launch();
    return;
  }
  // The timer takes any other CUDA graph for one that nobody has counted.
  const auto note_graph = [](bool is_inside) {
    recorder::write([&](recorder::Pen& pen) { pen.track.segmenter.note_graph(is_inside); });
  };
  {
    note_graph(true);
    const absl::Cleanup leave = [&] { note_graph(thread_state.graph != InGraph::none); };
    launch();
  }
  ++thread_state.accounted;
  ++thread_state.vouched;
  recorder::write([&](recorder::Pen& pen) {
    if (state_ && !state_->recording) {
      const std::shared_ptr<Capture>& capture = state_->capture;
      pen.append(tape::Replayed{capture, capture->recording == pen.track.recording});
    }
    if (!state_ || !state_->is_whole) {
      pen.append(tape::Unseen{
          "a CUDA graph was replayed whose capture was not seen whole; open the profiler first, "
          "and let no step begin or end during the capture"});
    }
  });
}

}  // namespace flopwatch::detail
