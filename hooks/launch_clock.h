// Lets the CUPTI timer find a product's kernels, by the time at which they were launched.
#pragma once

#include <atomic>
#include <cstdint>

namespace flopwatch::detail {

/// Set while CUPTI traces. It may still be running after it has been cleared.
using LaunchClock = int64_t (*)() noexcept;
inline constinit std::atomic<LaunchClock> launch_clock = nullptr;

/// 0 if there is no such clock.
inline int64_t read_launch_clock() noexcept {
  const LaunchClock clock = launch_clock.load(std::memory_order_acquire);
  return clock ? clock() : 0;
}

}  // namespace flopwatch::detail
