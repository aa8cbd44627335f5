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

ModelNames ModelNames::others() { return ModelNames({kOthers}); }

std::vector<std::string> ModelNames::get() const {
  return absl::StrSplit(std::string(text()), absl::ByChar('\0'), absl::SkipEmpty());
}

int64_t bin_of(int64_t flops, int coarseness) {
  if (coarseness == 0) return flops;
  const auto finest = static_cast<uint64_t>(8 * std::log2(static_cast<double>(flops) + 1));
  return static_cast<int64_t>(finest >> static_cast<unsigned>(coarseness - 1));
}

void StepGroups::Group::add(const Group& later) {
  sums.add(later.sums);
  time_ms.add(later.time_ms);
  wall_ms.add(later.wall_ms);
  stand_ins.add(later.stand_ins);
  if (last_detailed.steps.value == 0) last_detailed = later.last_detailed;
}

void StepGroups::add(const ModelNames& models, const Sums& step) {
  Group& group = groups_.of(models, capped(step.forward.all));
  group.sums.add(step);
  if (step.timed_steps.value > 0) {
    group.time_ms.add(Spread::of(step.time_ms.value));
    group.wall_ms.add(Spread::of(step.time_ms.value + step.gap_ms.get().value_or(0)));
  }
  const int64_t weight =
      group.stand_ins.take(step.detailed_steps.value > 0,
                           step.time_ms.value - step.overhead_in_step_ms.get().value_or(0));
  if (weight > 1) group.sums.add_detail(step.as_stand_in_for(weight - 1));
  if (weight > 0 && !group.stand_ins.is_stall()) group.last_detailed = step;
}

void StepGroups::add_detail(const ModelNames& models, const Sums& step) {
  Group& group = groups_.of(models, capped(step.forward.all));
  group.sums.add_detail(step);
  group.last_detailed = step;
}

Sums StepGroups::total() const {
  Sums total;
  groups_.for_each([&](const ModelNames& /*models*/, const Group& group) {
    if (group.sums.steps.value == 0) return;
    total.add(group.sums);
    if (const int64_t waiting = group.stand_ins.waiting(); waiting > 0)
      total.add_detail(group.last_detailed.as_stand_in_for(waiting));
  });
  return total;
}

std::vector<StepGroup> StepGroups::get() const {
  std::vector<StepGroup> groups;
  groups_.for_each([&](const ModelNames& models, const Group& group) {
    if (group.sums.steps.value == 0) return;
    const Figures figures = figures_of(group.sums);
    groups.push_back({models.get(), group.sums.steps.value, figures.forward_flops,
                      group.time_ms.mean.get(), group.time_ms.deviation(), figures.tflops_model,
                      figures.mfu, figures.flops_source, group.wall_ms.mean.get(),
                      group.wall_ms.deviation()});
  });
  std::ranges::stable_sort(groups, {}, &StepGroup::models);
  return groups;
}

}  // namespace flopwatch::detail
