#pragma once

#include "profiler/steps/ended_step.h"
#include "profiler/totals/module_totals.h"

namespace flopwatch::detail {

/// The models that a step has updated. Where that was not seen, those that train and had a
/// backward, or else those that ran. Parts stand in place of their wrapper.
std::vector<ModuleId> models_of_kind(const EndedStep& step, const StepTotals& totals);

/// Nothing if there is no model.
std::optional<std::string> kind_of(std::span<const ModuleId> models, const ModuleTree& tree);

}  // namespace flopwatch::detail
