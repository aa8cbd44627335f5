// The one open step of the process, its open captures, and each thread's way to its track in them.
#pragma once

#include <c10/core/Stream.h>

#include "hooks/thread_state.h"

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

/// The pointers in it are valid until the thread's next call of this, which any op may make.
inline ThreadState& this_thread() noexcept {
  ThreadState& state = ThreadState::as_it_is();
  if (state.joined_.epoch != epoch.load(std::memory_order_acquire) || state.joined_.asks_each_time)
      [[unlikely]]
    rejoin(state);
  return state;
}

inline bool is_step_open() noexcept { return this_thread().track() != nullptr; }

inline Settings open_settings() noexcept {
  const Track* track = this_thread().track();
  return track ? track->settings : Settings{};
}

}  // namespace flopwatch::detail
