// What each thread is doing besides running models, in steps and between them.
#pragma once

#include <chrono>

#include "hooks/tape/segments.h"

namespace flopwatch::detail {

/// They nest, and the innermost gets the time. An exit ends the innermost one of its kind, if any.
void enter_activity(LoopActivity activity) noexcept;
void exit_activity(LoopActivity activity) noexcept;
/// For one whose exit may never come, as an optimizer's does not when it throws.
void exit_all(LoopActivity activity) noexcept;

LoopActivity current_activity() noexcept;
/// Tells a step that has just opened what this thread is in the midst of.
void resume_activity() noexcept;

class [[nodiscard]] ActivityScope {
 public:
  explicit ActivityScope(LoopActivity activity) noexcept : activity_(activity) {
    enter_activity(activity);
  }
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope() { exit_activity(activity_); }

 private:
  LoopActivity activity_;
};

/// What one thread has spent on each activity, from its start until `now`.
struct ActivityTotals {
  using Clock = std::chrono::steady_clock;

  const void* thread = nullptr;
  Clock::time_point now = {};
  std::array<Clock::duration, kLoopActivities> spent = {};
  std::array<Clock::time_point, kLoopActivities> last_end = {};
};
/// Those of the calling thread.
ActivityTotals activity_totals() noexcept;

}  // namespace flopwatch::detail
