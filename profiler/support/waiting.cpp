#include "profiler/support/waiting.h"

#include <thread>

namespace flopwatch::detail {

// NOLINTBEGIN(bugprone-throwing-static-initialization): what is constinit cannot throw.
constinit std::atomic<void (*)(std::chrono::microseconds)> pause_for =
    +[](std::chrono::microseconds time) { std::this_thread::sleep_for(time); };

constinit std::chrono::milliseconds device_patience = std::chrono::minutes(5);
// NOLINTEND(bugprone-throwing-static-initialization)

bool wait_until(absl::FunctionRef<bool()> is_done, std::chrono::milliseconds limit) {
  constexpr std::chrono::microseconds kLongestPause(2000);
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (std::chrono::microseconds time(20); !is_done(); time = std::min(2 * time, kLongestPause)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    pause_for.load()(time);
  }
  return true;
}

}  // namespace flopwatch::detail
