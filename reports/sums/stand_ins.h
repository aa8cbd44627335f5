#pragma once

#include <cstdint>
#include <utility>

namespace flopwatch::detail {

/// Says how many like steps a detailed one stands for: itself, and those since the last such. So
/// each group of steps, and each stretch of the run, has its true share in the detail.
class StandIns {
 public:
  /// Takes the next step, whose time is `ms` without flopwatch's. Gives 0 unless it is detailed.
  int64_t take(bool is_detailed, double ms) {
    if (!is_detailed) {
      ++waiting_;
      waiting_ms_ += ms;
      return 0;
    }
    // A stall must not be multiplied. If the next detailed step is as slow, it was none.
    constexpr double kMostRatio = 1.25;
    is_stall_ = !is_stall_ && ms * static_cast<double>(waiting_) > kMostRatio * waiting_ms_;
    if (is_stall_) return 1;
    waiting_ms_ = 0;
    return 1 + std::exchange(waiting_, 0);
  }

  /// Whether the newest detailed step stands only for itself.
  bool is_stall() const { return is_stall_; }
  /// In a report, the last detailed step that was no stall also stands for these.
  int64_t waiting() const { return waiting_; }

  void add(const StandIns& other) {
    waiting_ += other.waiting_;
    waiting_ms_ += other.waiting_ms_;
  }

 private:
  int64_t waiting_ = 0;
  double waiting_ms_ = 0;
  bool is_stall_ = false;
};

}  // namespace flopwatch::detail
