#include "profiler/trace/course.h"

#include <algorithm>

namespace flopwatch::detail {

void Course::add(Leg leg) {
  constexpr size_t kMostLegs = 256;
  gap_begin_ms = std::min(gap_begin_ms, leg.begin_ms - leg.gap_ms);
  begin_ms = std::min(begin_ms, leg.begin_ms);
  end_ms = std::max(end_ms, leg.begin_ms + leg.ms);
  const size_t more = leg.placement.segments.size();
  const bool fits = legs.size() < kMostLegs && segments + more <= Placement::kMostSegments;
  is_partial |= leg.placement.is_partial || !fits;
  if (!fits) return;
  segments += more;
  legs.push_back(std::move(leg));
}

void Course::add(Course other) {
  for (Leg& leg : other.legs) add(std::move(leg));
  is_partial |= other.is_partial;
  gap_begin_ms = std::min(gap_begin_ms, other.gap_begin_ms);
  begin_ms = std::min(begin_ms, other.begin_ms);
  end_ms = std::max(end_ms, other.end_ms);
}

}  // namespace flopwatch::detail
