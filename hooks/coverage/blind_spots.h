// What a front end knows it cannot follow in this process, as when a new torch has renamed
// something that it relies on. Every profiler warns of it.
#pragma once

#include <string>
#include <vector>

namespace flopwatch::detail {

struct BlindSpot {
  std::string message;
  std::string cause;
  bool hides_flops = true;  ///< Every step is then `incomplete`.

  bool operator==(const BlindSpot&) const = default;
};

/// Thread-safe, like the next. One that is known already is ignored.
void note_blind_spot(BlindSpot spot);
std::vector<BlindSpot> blind_spots();

}  // namespace flopwatch::detail
