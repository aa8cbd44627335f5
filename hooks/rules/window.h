#pragma once

#include <absl/numeric/int128.h>

#include <algorithm>

#include "hooks/rules/rule.h"

namespace flopwatch::detail {

/// The keys that a query sees, as distances from its own position. Negative means no limit.
struct Window {
  int64_t left = -1;
  int64_t right = -1;
  bool aligns_last = false;  ///< The last query stands at the last key, not the first at the first.

  bool is_dense() const { return left < 0 && right < 0; }

  /// The lowest and the highest value of key - query that is seen.
  std::pair<int64_t, int64_t> diagonals(int64_t queries, int64_t keys) const {
    const int64_t centre = aligns_last ? keys - queries : 0;
    const int64_t all = queries + keys;
    return {centre - (left < 0 ? all : std::min(left, all)),
            centre + (right < 0 ? all : std::min(right, all))};
  }

  int64_t pairs(int64_t queries, int64_t keys) const {
    const int64_t dense = times({queries, keys});
    if (is_dense()) return dense;
    const auto triangle = [](int64_t side) {
      return side > 0 ? absl::int128(side) * (side + 1) / 2 : 0;
    };
    // The pairs on a diagonal and below it are a triangle, less what lies outside the rectangle.
    const auto up_to = [&](int64_t diagonal) {
      return triangle(queries + diagonal) - triangle(diagonal) -
             triangle(queries + diagonal - keys) + triangle(diagonal - keys);
    };
    const auto [lowest, highest] = diagonals(queries, keys);
    return static_cast<int64_t>(up_to(highest) - up_to(lowest - 1));
  }
};

}  // namespace flopwatch::detail
