// Tells the CUPTI timer which launches are parts of a call that is counted as a whole.
#pragma once

#include <atomic>

namespace flopwatch::detail {

/// Runs on a thread as its outermost HideProducts begins, and again as that ends. It may be set or
/// cleared between the two, and may still be running after it has been cleared.
using HidingWatcher = void (*)(bool has_begun) noexcept;
inline constinit std::atomic<HidingWatcher> hiding_watcher = nullptr;

inline void note_hiding(bool has_begun) noexcept {
  if (const HidingWatcher watcher = hiding_watcher.load(std::memory_order_acquire))
    watcher(has_begun);
}

}  // namespace flopwatch::detail
