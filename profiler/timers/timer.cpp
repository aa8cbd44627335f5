#include "profiler/timers/timer.h"

#include <absl/container/btree_map.h>

#include "hooks/face.h"

namespace flopwatch::detail {

Notice current_device_error() {
  const std::string error = current_error();
  return {Code::timer_failed, "times or logged values are missing, since a call of CUDA has failed",
          error.substr(0, error.find('\n'))};
}

void fold(std::vector<SegmentTime>& segments) {
  absl::btree_map<Segment, double> sums;
  for (const auto& [segment, ms] : segments) sums[segment] += ms;
  segments.clear();
  for (const auto& [segment, ms] : sums) segments.push_back({segment, ms});
}

}  // namespace flopwatch::detail
