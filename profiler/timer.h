// A timer gives each step, and each segment in it, a duration. It may answer several steps late.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hooks/step_counts.h"

namespace flopwatch::detail {

struct StepTimes {
  std::optional<double> time_ms;
  std::optional<double> gap_ms;
  /// By segment. Empty if they are not known.
  std::vector<double> segment_ms;
};

class Timer : public SegmentListener {
 public:
  virtual std::string name() const = 0;
  virtual void begin_step() = 0;
  /// Also ends the segments that are still open.
  virtual void end_step() = 0;
  /// The times of the oldest step not yet taken. Gives nothing if they are not ready, unless
  /// `wait`.
  virtual std::optional<StepTimes> take(bool wait) = 0;
};

}  // namespace flopwatch::detail
