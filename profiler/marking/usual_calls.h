// Tells a teacher, a frozen encoder or a rollout from evaluation: they run in every step.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <span>

#include "hooks/face.h"

namespace flopwatch::detail {

/// A step's calls without gradients, by the module that each begins with.
using Calls = absl::flat_hash_map<ModuleId, int64_t>;

class UsualCalls {
 public:
  /// A step in doubt is judged with so many that follow it, unless the run ends before.
  static constexpr size_t kLookAhead = 2;

  /// Whether the step before has kept as many, so that there is no need to look ahead.
  bool are_usual(const Calls& calls) const;
  /// How many of a step's `calls` are its own. Call it once for each step, in order.
  Calls keep(const Calls& calls, std::span<const Calls> next_steps);

 private:
  int64_t kept_of(ModuleId entry, int64_t calls, std::span<const Calls> next_steps) const;

  std::deque<Calls> kept_;  ///< By the last steps, the newest first.
};

}  // namespace flopwatch::detail
