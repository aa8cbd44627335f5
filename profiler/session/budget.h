#pragma once

#include <array>
#include <map>
#include <set>

#include "profiler/steps/ended_step.h"
#include "reports/sums/slow_steps.h"

namespace flopwatch::detail {

/// Chooses the steps that are detailed, and knows what flopwatch costs.
///
/// Its own clock cannot see what CUPTI or LibTorch spend for it. So the cost of detail is taken
/// from pairs of like steps, of which one is detailed, and the clock only gives a first estimate.
class Budget {
 public:
  explicit Budget(double max_overhead) : max_overhead_(max_overhead) {}

  enum class Detail : uint8_t {
    none,
    times,
    survey,  ///< It also looks at every op, which costs several times as much as the rest.
  };
  /// It gives the same answer until it is asked about another step.
  Detail detail_of(int64_t step);
  /// What flopwatch has added to the step and to the gap before it.
  double overhead_ms(const EndedStep& step) const;
  /// `peers` are those of a steady step.
  void learn(const EndedStep& step, const std::optional<SlowSteps::Peers>& peers);

 private:
  static constexpr size_t kPairs = 15;

  /// A step lasts until the next begins, since that is when its records are worked on.
  struct Sample {
    int64_t group;
    bool is_detailed;
    double ms;
  };

  bool is_detailed(int64_t step);
  bool surveys(int64_t step);
  /// As a share of a step. `otherwise` stands in for the pairs that are missing.
  double cost_of_detail(double otherwise) const;
  void pair_up(const Sample& sample);

  const double max_overhead_;
  std::pair<int64_t, Detail> choice_ = {0, Detail::survey};
  int64_t last_survey_ = 0;
  bool is_curious_ = false;  ///< A step since the last detailed one was slow, or of a new kind.
  double credit_ = 0;        ///< For such steps, as a share of a step.

  // These are moving means, and shares of a step.
  std::optional<double> most_cost_;  ///< Of detail, by the clock and the number of launches.
  double plain_cost_ = 0;            ///< Inside a step that is not detailed.
  double exposed_ = 1;               ///< No more of the host's time than this can lengthen a step.
  double cost_ = 0;                  ///< Of detail, by the best estimate.

  std::set<int64_t> detailed_groups_;
  std::optional<Sample> unfinished_;
  std::map<int64_t, double> unpaired_ms_;  ///< By group: its last step that was not detailed.
  std::array<double, kPairs> ratios_ = {};
  size_t pairs_ = 0;
};

}  // namespace flopwatch::detail
