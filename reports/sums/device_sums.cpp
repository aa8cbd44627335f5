#include "reports/sums/device_sums.h"

#include <cmath>

namespace flopwatch::detail {
namespace {

constexpr std::array kMeasuredParts = {&DeviceSplit::products,      &DeviceSplit::extra_products,
                                       &DeviceSplit::communication, &DeviceSplit::transfers,
                                       &DeviceSplit::idle,          &DeviceSplit::queued};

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

void DeviceSums::join(const DeviceSums& rank) {
  if (time_ms.count == 0) {
    *this = rank;
  } else if (rank.time_ms.count > 0) {
    const double share = static_cast<double>(rank.ranks) / static_cast<double>(ranks + rank.ranks);
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool is_known = parts[i].count > 0 && rank.parts[i].count > 0;
      parts[i] = is_known ? Mean::of(std::lerp(parts[i].sum, rank.parts[i].sum, share)) : Mean{};
    }
    time_ms.sum = std::max(time_ms.sum, rank.time_ms.sum);
    ranks += rank.ranks;
  }
}

void DeviceSums::weigh(double steps) {
  for (Mean& part : parts) part.weigh(steps);
  time_ms.weigh(steps);
}

DeviceSplit DeviceSums::get() const {
  DeviceSplit split;
  const std::optional<double> whole = time_ms.get();
  if (!whole) return split;
  // The host's timer, which knows no idle time, has no figure for a step without a collective.
  auto means = parts;
  auto& [products, extra_products, communication, transfers, idle, queued] = means;
  if (idle.count == 0 && communication.count > 0) communication.count = time_ms.count;
  double known_ms = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    // A step may lose its records. If many lack a part, the others are of another kind, and their
    // mean would not be the run's.
    if (10 * means[i].count < 9 * time_ms.count) continue;
    known_ms += (split.*kMeasuredParts[i] = means[i].get()).value_or(0);
  }
  split.other_ops = std::max(0.0, *whole - known_ms);
  return split;
}

void CellSums::add(const CellSums& step) {
  if (step.steps == 0) return;
  table.add(step.table);
  steps += step.steps;
}

void CellSums::join(const CellSums& rank) {
  if (steps == 0) {
    *this = rank;
  } else if (rank.steps > 0) {
    const double share = static_cast<double>(rank.ranks) / static_cast<double>(ranks + rank.ranks);
    table.scale(1 - share);
    table.add(rank.table, share);
    ranks += rank.ranks;
  }
}

void CellSums::weigh(double each) {
  table.scale(each);
  steps *= each;
}

std::optional<TimeCells> CellSums::get() const {
  if (steps == 0) return std::nullopt;
  TimeTable mean = table;
  mean.scale(1 / steps);
  return cells_of(mean);
}

}  // namespace flopwatch::detail
