#include "reports/analysis/change.h"

#include <cmath>

namespace flopwatch::detail {
namespace {

// Student's t at 99% on both sides, from its expansion around the normal one. That is too low for
// very few degrees of freedom, whose values are listed.
double critical_t(double freedom) {
  constexpr std::array kFewest = {63.657, 9.925, 5.841};
  if (freedom < 4) return kFewest.at(static_cast<size_t>(std::max(freedom, 1.0)) - 1);
  return 2.5758 + (4.9165 / freedom) + (8.835 / std::pow(freedom, 2)) +
         (15.7 / std::pow(freedom, 3));
}

// The uncertainty of a weighted sum of means, by Welch and Satterthwaite.
class Noise {
 public:
  void add(double weight, double deviation, int64_t count, int64_t freedom) {
    const double variance = std::pow(weight * deviation, 2) / static_cast<double>(count);
    variance_ += variance;
    doubt_ += variance * variance / static_cast<double>(freedom);
  }
  double margin() const {
    const double freedom = variance_ * variance_ / doubt_;
    return std::isfinite(freedom) ? critical_t(freedom) * std::sqrt(variance_) : 0;
  }

 private:
  double variance_ = 0;
  double doubt_ = 0;
};

}  // namespace

Change change_of(std::string name, const Sample& before, const Sample& after) {
  Change change{std::move(name), before.mean, after.mean, std::nullopt};
  if (!before.deviation || !after.deviation || before.count < 2 || after.count < 2) return change;
  Noise noise;
  noise.add(1, *before.deviation, before.count, before.count - 1);
  noise.add(1, *after.deviation, after.count, after.count - 1);
  change.margin = noise.margin();
  return change;
}

// Both runs are weighed with one mix of sizes. A group of one step is taken to vary, for its
// length, as the others do.
Change change_of(const std::vector<LikeSteps>& pairs) {
  const auto steps_in = [](const LikeSteps& pair) {
    return static_cast<double>(pair.before.mean.count + pair.after.mean.count);
  };
  double steps = 0;
  Spread relative;
  for (const LikeSteps& pair : pairs) {
    steps += steps_in(pair);
    for (const Spread& times : {pair.before, pair.after})
      relative.join(
          {{}, times.squared_deviations / std::pow(times.mean.get().value(), 2), times.freedom});
  }
  Change change{"step ms", 0, 0, std::nullopt};
  Noise noise;
  for (const LikeSteps& pair : pairs) {
    const double weight = steps_in(pair) / steps;
    for (const auto& [times, total] :
         {std::pair(pair.before, &change.before), std::pair(pair.after, &change.after)}) {
      const double mean = times.mean.get().value();
      *total += weight * mean;
      noise.add(weight, times.deviation().value_or(mean * relative.deviation().value_or(0)),
                times.mean.count, std::max<int64_t>(times.freedom, 1));
    }
  }
  if (relative.freedom > 0) change.margin = noise.margin();
  return change;
}

}  // namespace flopwatch::detail
