#include "hooks/coverage/blind_spots.h"

#include <algorithm>
#include <atomic>

#include "common/mutex.h"

namespace flopwatch::detail {
namespace {

struct BlindSpots {
  std::atomic<bool> are_any = false;
  Mutex mutex;
  std::vector<BlindSpot> spots ABSL_GUARDED_BY(mutex);
};

// Never destroyed: a step may end while the process exits.
BlindSpots& known_blind_spots() {
  static auto* known = new BlindSpots;
  return *known;
}

}  // namespace

void note_blind_spot(BlindSpot spot) {
  constexpr std::ptrdiff_t kMost = 8;
  BlindSpots& known = known_blind_spots();
  const Lock lock(known.mutex);
  if (std::ranges::count(known.spots, spot.hides_flops, &BlindSpot::hides_flops) < kMost &&
      std::ranges::count(known.spots, spot) == 0) {
    known.spots.push_back(std::move(spot));
  }
  known.are_any = true;
}

std::vector<BlindSpot> blind_spots() {
  BlindSpots& known = known_blind_spots();
  if (!known.are_any) return {};
  const Lock lock(known.mutex);
  return known.spots;
}

}  // namespace flopwatch::detail
