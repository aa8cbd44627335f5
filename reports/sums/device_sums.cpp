#include "reports/sums/device_sums.h"

namespace flopwatch::detail {
namespace {

constexpr std::array kMeasuredParts = {&DeviceSplit::products, &DeviceSplit::extra_products,
                                       &DeviceSplit::communication, &DeviceSplit::transfers,
                                       &DeviceSplit::idle};

}  // namespace

DeviceSums DeviceSums::of(const DeviceSplit& split, double time_ms) {
  DeviceSums sums{.time_ms = Mean::of(time_ms)};
  for (size_t i = 0; i < kMeasuredParts.size(); ++i)
    sums.parts[i] = Mean::of(split.*kMeasuredParts[i]);
  return sums;
}

void DeviceSums::add(const DeviceSums& step) {
  for (size_t i = 0; i < parts.size(); ++i) parts[i].add(step.parts[i]);
  time_ms.add(step.time_ms);
}

DeviceSplit DeviceSums::get() const {
  DeviceSplit split;
  const std::optional<double> whole = time_ms.get();
  if (!whole) return split;
  double known_ms = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    // A step may lose its records. If many lack a part, the others are of another kind, and their
    // mean would not be the run's.
    if (10 * parts[i].count < 9 * time_ms.count) continue;
    known_ms += (split.*kMeasuredParts[i] = parts[i].get()).value_or(0);
  }
  for (const auto part : kMeasuredParts) {
    if (known_ms > *whole && split.*part) *(split.*part) *= *whole / known_ms;
  }
  split.other_ops = std::max(0.0, *whole - known_ms);
  return split;
}

}  // namespace flopwatch::detail
