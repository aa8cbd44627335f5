// How the user's thread waits for a disk or a GPU: for a limited time, and with other threads free
// to run.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>

namespace flopwatch::detail {

/// Sleeps. Python puts in its place a function that lets go of its lock meanwhile, and a simulated
/// GPU one that moves its clock.
extern std::atomic<void (*)(std::chrono::microseconds)> pause_for;

/// How long a GPU may take for one step's results, before it is taken to hang.
extern std::chrono::milliseconds device_patience;

/// Asks `is_done` until it says yes, and returns false if it has not within `limit`.
bool wait_until(absl::FunctionRef<bool()> is_done, std::chrono::milliseconds limit);

}  // namespace flopwatch::detail
