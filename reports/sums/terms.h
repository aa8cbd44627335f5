// The kinds of term in a sum of steps. Each knows how to `add` a later step, and how to `join`
// another rank's share of the same step. One that only detailed steps have can also `weigh` them,
// so that each stands for so many steps.
#pragma once

#include <absl/numeric/int128.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace flopwatch::detail {

/// Limits a count to the largest int64_t.
inline int64_t capped(absl::int128 count) {
  return static_cast<int64_t>(std::min<absl::int128>(count, INT64_MAX));
}

/// Adds up over steps and over ranks, as work does.
template <typename T>
struct Total {
  T value = 0;

  void add(const Total& step) { value += step.value; }
  void join(const Total& rank) { add(rank); }
  void weigh(double /*steps*/) {}  // It is the total of what was seen.
};

/// A total that is shown as a mean per step.
struct PerStep : Total<absl::int128> {};

/// Adds up over steps only, as time does: ranks run side by side, so the longest counts.
template <typename T>
struct Length {
  T value = 0;

  void add(const Length& step) { value += step.value; }
  void join(const Length& rank) { value = std::max(value, rank.value); }
};

/// The highest value of any step or rank. A flag is set if any of them has set it.
template <typename T>
struct Highest {
  T value = {};

  void add(const Highest& step) { value = std::max(value, step.value); }
  void join(const Highest& rank) { add(rank); }
};

/// Work that has a rate. A step whose time is unknown counts in `all`, but enters no rate.
struct Count {
  absl::int128 all = 0;
  absl::int128 timed = 0;

  void add(const Count& step) {
    all += step.all;
    timed += step.timed;
  }
  void join(const Count& rank) { add(rank); }
};

/// A count that some steps may lack, as tokens are. Those enter neither its mean nor its rate.
struct Amount {
  Count count = {};
  int64_t steps = 0;
  double ms = 0;

  /// Stands for `steps` steps that are equal.
  static Amount of(std::optional<int64_t> value, std::optional<double> ms, int64_t steps = 1) {
    if (!value) return {};
    const absl::int128 all = absl::int128(*value) * steps;
    return {{all, ms ? all : 0}, steps, ms.value_or(0) * static_cast<double>(steps)};
  }
  void add(const Amount& step) {
    count.add(step.count);
    steps += step.steps;
    ms += step.ms;
  }
  void join(const Amount& rank) {
    count.join(rank.count);
    steps = std::max(steps, rank.steps);
    ms = std::max(ms, rank.ms);
  }
};

/// The mean of the values that are known, over steps and ranks alike.
struct Mean {
  double sum = 0;
  int64_t count = 0;

  /// Stands for `times` values that are equal.
  static Mean of(std::optional<double> value, int64_t times = 1) {
    return value ? Mean{*value * static_cast<double>(times), times} : Mean{};
  }
  void add(const Mean& step) {
    sum += step.sum;
    count += step.count;
  }
  void join(const Mean& rank) { add(rank); }
  void weigh(double steps) { *this = of(get(), std::llround(static_cast<double>(count) * steps)); }
  std::optional<double> get() const {
    return count > 0 ? std::optional(sum / static_cast<double>(count)) : std::nullopt;
  }
};

/// A mean over steps of the least value that any rank has.
struct Least : Mean {
  void join(const Least& rank) {
    if (count == 0 || (rank.count > 0 && rank.get() < get())) *this = rank;
  }
};

/// A mean with its deviation from step to step. A difference between ranks is no such deviation.
struct Spread {
  Mean mean = {};
  double squared_deviations = 0;
  int64_t freedom = 0;

  static Spread of(std::optional<double> value, std::optional<double> deviation = std::nullopt,
                   int64_t steps = 1) {
    const int64_t freedom = value && deviation ? steps - 1 : 0;
    return {Mean::of(value, steps),
            static_cast<double>(freedom) * deviation.value_or(0) * deviation.value_or(0), freedom};
  }
  void add(const Spread& step) {
    if (mean.count > 0 && step.mean.count > 0) {
      const auto ours = static_cast<double>(mean.count);
      const auto theirs = static_cast<double>(step.mean.count);
      const double distance = (mean.sum / ours) - (step.mean.sum / theirs);
      squared_deviations += distance * distance * ours * theirs / (ours + theirs);
      ++freedom;
    }
    join(step);
  }
  void join(const Spread& rank) {
    mean.add(rank.mean);
    squared_deviations += rank.squared_deviations;
    freedom += rank.freedom;
  }
  std::optional<double> deviation() const {
    if (freedom == 0) return std::nullopt;
    return std::sqrt(squared_deviations / static_cast<double>(freedom));
  }
};

/// For a figure that is null unless some step or rank has it.
template <typename Term>
struct Known : Term {
  bool is_known = false;

  void add(const Known& step) {
    Term::add(step);
    is_known |= step.is_known;
  }
  void join(const Known& rank) {
    Term::join(rank);
    is_known |= rank.is_known;
  }
};

/// For a figure that is an object: a term for each of its keys.
template <typename Term, size_t kKeys>
struct Each {
  std::array<Term, kKeys> terms = {};

  void add(const Each& step) {
    for (size_t i = 0; i < kKeys; ++i) terms[i].add(step.terms[i]);
  }
  void join(const Each& rank) {
    for (size_t i = 0; i < kKeys; ++i) terms[i].join(rank.terms[i]);
  }
  void weigh(double steps) {
    for (Term& term : terms) term.weigh(steps);
  }
};

}  // namespace flopwatch::detail
