#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

struct Difference {
  std::string text;
  std::string json;
  /// How much longer the same work takes afterwards, in percent. 0 if that is within the noise.
  double slowdown_percent = 0;
};

/// Both must have a step time.
Difference diff_of(const Report& before, const Report& after);

}  // namespace flopwatch::detail
