#pragma once

#include <algorithm>
#include <cstdint>

namespace flopwatch::detail::cupti {

/// The length of a union of intervals, which are added in the order of their starts.
class Coverage {
 public:
  /// Returns by how much the union has grown.
  int64_t add(int64_t start, int64_t end) {
    const int64_t gain = std::max<int64_t>(0, end - std::max(start, until_));
    length_ += gain;
    until_ = std::max(until_, end);
    return gain;
  }
  int64_t length() const { return length_; }

 private:
  int64_t until_ = 0;
  int64_t length_ = 0;
};

}  // namespace flopwatch::detail::cupti
