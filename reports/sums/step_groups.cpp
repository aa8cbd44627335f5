#include "reports/sums/step_groups.h"

#include <absl/strings/str_split.h>

#include "reports/figures.h"

namespace flopwatch::detail {
namespace {

constexpr std::string_view kOthers = "...";

}  // namespace

ModelNames::ModelNames(std::vector<std::string_view> names) {
  std::ranges::sort(names);
  for (const std::string_view name : names) {
    const bool fits = size_ + name.size() + kOthers.size() + 2 <= text_.size();
    size_ += (fits ? name : kOthers).copy(&text_[size_], text_.size() - size_) + 1;
    if (!fits) break;
  }
}

ModelNames ModelNames::of(const StepRecord& step) {
  std::vector<std::string_view> names;
  for (const ModuleRecord* model : models_of(step)) {
    if (model->forward_flops > 0) names.push_back(model->path);
  }
  return ModelNames(std::move(names));
}

std::vector<std::string> ModelNames::get() const {
  return absl::StrSplit(std::string(text()), absl::ByChar('\0'), absl::SkipEmpty());
}

int64_t bin_of(int64_t flops, int coarseness) {
  if (coarseness == 0) return flops;
  const auto finest = static_cast<uint64_t>(8 * std::log2(static_cast<double>(flops) + 1));
  return static_cast<int64_t>(finest >> static_cast<unsigned>(coarseness - 1));
}

void StepGroups::Group::add(const Group& later) {
  if (sums.steps.value == 0) first_flops = later.first_flops;
  sums.add(later.sums);
  time_ms.add(later.time_ms);
}

void StepGroups::put(ModelNames models, const Group& group) {
  groups_[{models, bin_of(group.first_flops, coarseness_)}].add(group);
}

void StepGroups::add(const ModelNames& models, const Sums& step) {
  bool is_named = std::ranges::count(named_, models) > 0;
  if (!is_named && named_.size() + 1 < kMost) {
    named_.push_back(models);
    is_named = true;
  }
  put(is_named ? models : ModelNames({kOthers}),
      {capped(step.forward.all), step,
       Spread::of(Mean{step.time_ms.value, step.timed_steps.value}.get())});
  while (groups_.size() > kMost) {
    ++coarseness_;
    for (const auto& [key, group] : std::exchange(groups_, {})) put(key.first, group);
  }
}

std::vector<StepGroup> StepGroups::get() const {
  std::vector<StepGroup> groups;
  groups.reserve(groups_.size());
  for (const auto& [key, group] : groups_) {
    const Figures figures = figures_of(group.sums);
    groups.push_back({key.first.get(), group.sums.steps.value, figures.forward_flops,
                      group.time_ms.mean.get(), group.time_ms.deviation(), figures.tflops_model,
                      figures.mfu, figures.flops_source});
  }
  return groups;
}

}  // namespace flopwatch::detail
