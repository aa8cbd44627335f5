// What the hooks hand over at the end of a step.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <string>
#include <vector>

#include "flopwatch/work.h"
#include "hooks/module_tree.h"

namespace flopwatch::detail {

enum Phase : uint8_t { kForward, kBackward, kRecompute };
inline constexpr size_t kPhases = 3;
inline constexpr size_t kKinds = 4;

/// One module's own work in a step, without its children's.
struct Tally {
  std::array<std::array<int64_t, kKinds>, kPhases> flops{};
  int64_t calls = 0;  ///< Seen at real boundaries.

  // Without boundaries, calls are inferred from how often the module's first weight is read.
  const void* first_weight = nullptr;
  int64_t reads = 0;
  int64_t first_read = 0;  ///< In the order of all reads in the step, from 1.
  int64_t last_read = 0;
};

/// A stretch of one thread's work, with one timed owner and one phase.
struct Segment {
  ModuleId owner;
  Phase phase;
};

/// The part of a timer that the hooks drive.
class SegmentListener {
 public:
  virtual ~SegmentListener() = default;
  /// The step's next segment begins, which ends the segment `ended` if there is one. Called under
  /// the recorder's lock.
  virtual void begin_segment(std::optional<size_t> ended) = 0;
};

struct Notice {
  std::string code;
  std::string message;

  bool operator==(const Notice&) const = default;
};

struct StepCounts {
  std::vector<Tally> tallies;  ///< By module.
  std::vector<Segment> segments;
  absl::flat_hash_map<std::string, int64_t> uncounted;
  std::vector<Notice> notices;
  bool used_weights = false;  ///< Whether a weight told the owner of a product.
};

}  // namespace flopwatch::detail
