// The one open step of the process, its open captures, and each thread's way to its track in them.
#pragma once

#include <c10/core/Stream.h>

#include "hooks/recording.h"

namespace flopwatch::detail {

/// Whether FLOPWATCH_DISABLE is set.
bool is_disabled();
/// How many forks lie between this process and the one that loaded flopwatch.
uint64_t forks() noexcept;

/// Throws if a step is open.
void check_no_open_step();
/// As Recording::open, for all threads. Throws if a step is open.
void open_step(const std::shared_ptr<Recording>& recording, const StepPlan& plan);
/// As Recording::close. A step must be open in it.
void close_step(Recording& recording);

/// That of the open step, or null.
std::shared_ptr<Recording> open_recording();

/// Until `close_capture`, a thread records into `twin` while its current stream is `stream`, or
/// another that has joined that capture. Without a stream, only the calling thread does.
void open_capture(std::shared_ptr<Recording> twin, std::optional<c10::Stream> stream);
void close_capture(Recording& twin);
/// Whether the calling thread's work goes into a CUDA graph now, and does not run.
bool is_thread_capturing() noexcept;

/// While one exists, the calling thread records into `recording` and not into the process's step.
class [[nodiscard]] PrivateRecording {
 public:
  explicit PrivateRecording(std::shared_ptr<Recording> recording);
  PrivateRecording(const PrivateRecording&) = delete;
  PrivateRecording& operator=(const PrivateRecording&) = delete;
  ~PrivateRecording();
};

/// Whether a thread runs the forward of a compiled graph, and how that is counted.
enum class InGraph : uint8_t { none, observed, replayed };

/// All that the path of an op needs of its thread, in one place, since each thread-local variable
/// of a shared library takes a call to find.
struct ThreadState {
  uint64_t epoch = 0;
  /// A capture is open somewhere, so the thread's track may change with its stream at any time.
  bool asks_each_time = false;
  Track* track = nullptr;  ///< Null while no step is open.
  Recording* recording = nullptr;
  int hidden = 0;                  ///< While it is above 0, the thread's ops are not counted.
  const bool* is_timed = nullptr;  ///< Nor are they while this is set, and points to false.
  uint64_t accounted = 0;  ///< Rises with each product, and each op that is listed as uncounted.
  /// Rises whenever the user's word, a rule for a function or a flag stands for unseen work.
  uint64_t vouched = 0;
  uint32_t events = 0;  ///< For OwnTime.
  InGraph graph = InGraph::none;
  int live = 0;  ///< The LiveScopes that are open.
};
extern constinit thread_local ThreadState thread_state;

void rejoin(ThreadState& state) noexcept;

/// The pointers in it are valid until the thread's next call of this, which any op may make.
inline ThreadState& this_thread() noexcept {
  ThreadState& state = thread_state;
  if (state.epoch != epoch.load(std::memory_order_acquire) || state.asks_each_time) [[unlikely]]
    rejoin(state);
  return state;
}

inline bool is_step_open() noexcept { return this_thread().track != nullptr; }

inline Settings open_settings() noexcept {
  const Track* track = this_thread().track;
  return track ? track->settings : Settings{};
}

}  // namespace flopwatch::detail
