// The milliseconds of a step and its gap, by what the loop was doing and by what the device was.
// Each millisecond lies in one cell, so `loop_ms` and `device_ms` are the table's margins.
//
//              products  other_ops  idle   gap | loop_ms
//   forward       20         8        2        |   30
//   optimizer                4        1        |    5
//   data                              6     3  |    9
//   device_ms     20        12        9
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// The keys of `loop_ms`, in their order.
enum class LoopPart : uint8_t {
  forward,
  backward,
  recompute,
  optimizer,
  data,
  eval,
  save,
  gc,
  profiler,
  other
};
inline constexpr std::array kLoopParts = {
    LoopPart::forward,  LoopPart::backward, LoopPart::recompute, LoopPart::optimizer,
    LoopPart::data,     LoopPart::eval,     LoopPart::save,      LoopPart::gc,
    LoopPart::profiler, LoopPart::other};

/// The others are the models' phases, and the rest.
constexpr bool is_activity(LoopPart part) {
  return part >= LoopPart::optimizer && part != LoopPart::other;
}

/// The keys of `device_ms`, in their order. The device is not followed in the `gap`.
enum class DeviceState : uint8_t {
  products,
  extra_products,
  other_ops,
  communication,
  transfers,
  idle,
  queued,
  gap
};
inline constexpr std::array kStatesInStep = {DeviceState::products,  DeviceState::extra_products,
                                             DeviceState::other_ops, DeviceState::communication,
                                             DeviceState::transfers, DeviceState::idle,
                                             DeviceState::queued};

/// Milliseconds by the values of an enum.
template <typename Key, size_t kSize>
struct TimesBy {
  double& operator[](Key key) { return ms[static_cast<size_t>(key)]; }
  double operator[](Key key) const { return ms[static_cast<size_t>(key)]; }
  double sum() const { return std::reduce(ms.begin(), ms.end()); }
  void add(const TimesBy& more, double weight = 1) {
    for (size_t i = 0; i < kSize; ++i) ms[i] += weight * more.ms[i];
  }

  std::array<double, kSize> ms = {};
};
using PartTimes = TimesBy<LoopPart, kLoopParts.size()>;
using StateTimes = TimesBy<DeviceState, kStatesInStep.size() + 1>;

struct TimeTable {
  StateTimes& operator[](LoopPart part) { return rows[static_cast<size_t>(part)]; }
  const StateTimes& operator[](LoopPart part) const { return rows[static_cast<size_t>(part)]; }
  StateTimes by_state() const {
    StateTimes times;
    for (const StateTimes& row : rows) times.add(row);
    return times;
  }
  void add(const TimeTable& more, double weight = 1) {
    for (const LoopPart part : kLoopParts) (*this)[part].add(more[part], weight);
  }
  void scale(double factor) {
    for (StateTimes& row : rows) {
      for (double& ms : row.ms) ms *= factor;
    }
  }

  std::array<StateTimes, kLoopParts.size()> rows = {};
};

/// Leaves out the cells that are 0.
TimeCells cells_of(const TimeTable& table);
/// Ignores the cells that a later version has added.
TimeTable table_of(const TimeCells& cells);

}  // namespace flopwatch::detail
