#include "reports/ranks/shared_rank.h"

#include <absl/strings/str_cat.h>

#include <cstring>

#include "common/notice.h"

namespace flopwatch::detail {

static_assert(std::is_trivially_copyable_v<SummedStep>);

void RecentSteps::add(const StepRecord& step) {
  steps_.push_back(SummedStep::of(step));
  if (steps_.size() <= kKept) return;
  steps_.pop_front();
  has_lost_some_ = true;
}

SharedRank RecentSteps::share(Report report) const {
  if (has_lost_some_) {
    report.warnings.push_back(
        {name_of(Code::recent_steps), absl::StrCat("the job's steps are the last ", kKept,
                                                   "; `flopwatch report` merges them all")});
  }
  SharedRank shared{report.to_json(), ""};
  for (const SummedStep& step : steps_)
    shared.steps.append(reinterpret_cast<const char*>(&step), sizeof(step));
  return shared;
}

void add_shared_steps(RankMerger& merger, int rank, std::string_view steps) {
  for (; steps.size() >= sizeof(SummedStep); steps.remove_prefix(sizeof(SummedStep))) {
    SummedStep step;
    std::memcpy(&step, steps.data(), sizeof(step));
    merger.add_step(rank, step);
  }
}

}  // namespace flopwatch::detail
