// What flopwatch's own code takes inside steps. Reading a clock at each event would be much of that
// time, so it is measured on a sample of the events.
#pragma once

#include <absl/cleanup/cleanup.h>

#include <chrono>

#include "hooks/open_step.h"

namespace flopwatch::detail {

/// Of all threads, since the process began.
inline constinit std::atomic<int64_t> own_nanoseconds = 0;

/// Times one event, from its construction to its end, apart from any pause.
class [[nodiscard]] OwnTime {
 public:
  explicit OwnTime(ThreadState& thread = ThreadState::as_it_is())
      : is_sampled_(++thread.events_ % kOneIn == 0) {
    resume();
  }
  OwnTime(const OwnTime&) = delete;
  OwnTime& operator=(const OwnTime&) = delete;
  ~OwnTime() { pause(); }

  /// Runs the user's own work, which is left out.
  decltype(auto) without(auto&& work) {
    pause();
    const absl::Cleanup go_on = [this] { resume(); };
    return work();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr uint32_t kOneIn = 61;  // A prime shares no period with the events of a block.

  void resume() {
    if (is_sampled_) [[unlikely]]
      since_ = Clock::now();
  }
  void pause() const {
    if (is_sampled_) [[unlikely]]
      own_nanoseconds += kOneIn * std::chrono::nanoseconds(Clock::now() - since_).count();
  }

  const bool is_sampled_;
  Clock::time_point since_;
};

}  // namespace flopwatch::detail
