#include "profiler/session/budget.h"

#include <algorithm>
#include <cmath>

namespace flopwatch::detail {
namespace {

// Short runs and benchmarks are whole.
constexpr int64_t kFirstSteps = 64;
constexpr size_t kMostGroups = 256;
// CUPTI's cost is taken to be this high until it has been measured. It is about an op's own.
constexpr double kMostMsPerLaunch = 0.01;

// Uniform in [0, 1), and the same on every rank. It has no period that a loop could share.
double draw_for(int64_t step) {
  auto bits = static_cast<uint64_t>(step) * 0x9E37'79B9'7F4A'7C15;
  for (const uint64_t factor : {0xBF58'476D'1CE4'E5B9, 0x94D0'49BB'1331'11EB})
    bits = (bits ^ (bits >> 30U)) * factor;
  return std::ldexp(static_cast<double>(bits >> 11U), -53);
}

void follow(double& mean, double value) { mean += (value - mean) / 8; }

}  // namespace

Budget::Detail Budget::detail_of(int64_t step) {
  if (choice_.first == step) return choice_.second;
  choice_ = {step, Detail::none};
  if (!is_detailed(step)) return Detail::none;
  choice_.second = surveys(step) ? Detail::survey : Detail::times;
  is_curious_ = false;
  return choice_.second;
}

// The chance rises with the steps since the last survey, so they lie about 14 steps apart at least.
bool Budget::surveys(int64_t step) {
  const bool is_due = step <= kFirstSteps || max_overhead_ >= 1 || is_curious_ ||
                      128 * draw_for(-step) < static_cast<double>(step - last_survey_);
  if (is_due) last_survey_ = step;
  return is_due;
}

// Half of the budget is for the draw, and half for the steps after an unusual one.
bool Budget::is_detailed(int64_t step) {
  if (step <= kFirstSteps || max_overhead_ >= 1) return true;
  // CUPTI may hold its first records back for many steps.
  if (!most_cost_) return draw_for(step) < max_overhead_;
  if (*most_cost_ <= max_overhead_) return true;
  // Some steps stay plain, or a cost that grows would never show.
  if (cost_ <= max_overhead_ / 2) return is_curious_ || draw_for(step) < 15.0 / 16;
  credit_ = std::min(credit_ + (max_overhead_ / 2), 2 * cost_);
  // Ranks whose costs differ a little still agree on a power of two.
  if (draw_for(step) < std::exp2(std::floor(std::log2(max_overhead_ / 2 / cost_)))) return true;
  if (!is_curious_ || credit_ < cost_) return false;
  credit_ -= cost_;
  return true;
}

double Budget::cost_of_detail(double otherwise) const {
  std::array ratios = ratios_;
  std::fill(ratios.begin() + std::min(pairs_, kPairs), ratios.end(), otherwise);
  std::ranges::nth_element(ratios, ratios.begin() + (kPairs / 2));
  return std::max(0.0, ratios[kPairs / 2]);
}

double Budget::overhead_ms(const EndedStep& step) const {
  const double ms = step.own.times.time_ms.value_or(0);
  const double by_clock = std::min(step.own.own_ms, exposed_ * ms);
  const double between = step.loop.profiler.value_or(0);
  if (!step.is_detailed) return between + by_clock;
  const double by_pairs =
      std::min(plain_cost_ + cost_of_detail(0), 1.0) * ms / (1 + cost_of_detail(0));
  return between + std::max(by_clock, by_pairs);
}

void Budget::pair_up(const Sample& sample) {
  if (!sample.is_detailed) {
    if (unpaired_ms_.size() == kMostGroups) unpaired_ms_.erase(unpaired_ms_.begin());
    unpaired_ms_[sample.group] = sample.ms;
  } else if (const auto plain = unpaired_ms_.extract(sample.group)) {
    ratios_.at(pairs_++ % kPairs) = (sample.ms / plain.mapped()) - 1;
  }
}

void Budget::learn(const EndedStep& step, const std::optional<SlowSteps::Peers>& peers) {
  const StepTimes& times = step.own.times;
  const double between_ms = step.loop.profiler.value_or(0);
  if (const auto last = std::exchange(unfinished_, std::nullopt))
    pair_up({last->group, last->is_detailed, last->ms + between_ms});
  const double ms = times.time_ms.value_or(0);
  if (!peers || ms <= 0) return;
  // The step after a slow one is often detailed, and would look cheap beside it.
  const bool is_slow = SlowSteps::is_far_above(ms + times.gap_ms.value_or(0), peers->usual_ms);
  if (!is_slow) unfinished_ = {peers->group, step.is_detailed, ms};
  // A kind stays new for as long as none of its steps has been detailed.
  if (detailed_groups_.size() == kMostGroups) detailed_groups_.erase(detailed_groups_.begin());
  if (step.is_detailed) detailed_groups_.insert(peers->group);
  is_curious_ |= !detailed_groups_.contains(peers->group) || is_slow;
  if (!step.is_detailed) {
    follow(plain_cost_, std::min(step.own.own_ms / ms, exposed_));
    return;
  }
  // The clock misses the dispatcher's part in each event, which is about as long as our own.
  const double most_ms =
      (2 * step.own.own_ms) + between_ms + (kMostMsPerLaunch * static_cast<double>(times.launches));
  most_cost_ = most_cost_.value_or(most_ms / ms);
  follow(*most_cost_, most_ms / ms);
  if (!times.devices.empty()) follow(exposed_, times.devices.front().idle_ms / ms);
  cost_ = cost_of_detail(*most_cost_);
}

}  // namespace flopwatch::detail
