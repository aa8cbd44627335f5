// Whether a time has changed from one run to another, beyond their noise.
#pragma once

#include "reports/analysis/like_steps.h"

namespace flopwatch::detail {

struct Sample {
  double mean;
  std::optional<double> deviation;
  int64_t count;
};

struct Change {
  std::string name;
  double before;
  double after;
  std::optional<double> margin;  ///< Of the difference, at 99%.

  bool is_noise() const { return margin && std::abs(after - before) <= *margin; }
};

Change change_of(std::string name, const Sample& before, const Sample& after);
Change change_of(const std::vector<LikeSteps>& pairs);

}  // namespace flopwatch::detail
