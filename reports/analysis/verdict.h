// Judges two runs by the wall-clock time that they take for the same work.
#pragma once

#include "reports/analysis/change.h"

namespace flopwatch::detail {

struct RunVerdict {
  Change change;  ///< Its name says for what work.
  /// The share by which time and FLOPs have both changed, which is real however noisy the steps.
  double sure_share = 0;
  bool compares_like_steps = false;

  /// 0 if there is none beyond doubt.
  double slowdown_percent() const;
};

/// Both must have a step time.
RunVerdict verdict_on(const Report& before, const Report& after);

}  // namespace flopwatch::detail
