#include "reports/reading/upgrade.h"

#include <absl/strings/numbers.h>

#include <algorithm>

namespace flopwatch::detail {
namespace {

bool lacks(simdjson::dom::object object, std::string_view pointer) {
  return object.at_pointer(pointer).error() != simdjson::SUCCESS;
}

// If a tool has sorted the keys, "blocks.10" precedes "blocks.2".
void sort_by_number(std::vector<ModuleRecord>& modules) {
  const auto list_of = [](std::string_view path) { return path.substr(0, path.rfind('.')); };
  const auto number_of = [](const ModuleRecord& module) {
    int64_t number = 0;
    return absl::SimpleAtoi(module.path.substr(module.path.rfind('.') + 1), &number) ? number : 0;
  };
  for (auto first = modules.begin(); first != modules.end();) {
    const auto end = std::find_if(first, modules.end(), [&](const ModuleRecord& module) {
      return list_of(module.path) != list_of(first->path);
    });
    std::ranges::stable_sort(first, end, {}, number_of);
    first = end;
  }
}

// If FLOPs are missing from the whole, any row may lack them.
void give_source(const Figures& whole, auto& rows) {
  for (auto& row : rows) row.flops_source = whole.flops_source;
}

}  // namespace

void upgrade(simdjson::dom::object stored, Report& report) {
  Summary& summary = report.summary;
  if (lacks(stored, "/modules/0/flops_source")) give_source(summary, report.modules);
  if (lacks(stored, "/groups/0/flops_source")) give_source(summary, report.groups);
  for (StepGroup& group : report.groups) {
    if (group.wall_ms || !group.time_ms) continue;
    group.wall_ms = *group.time_ms + summary.gap_ms.value_or(0);
    group.wall_std_ms = group.std_ms;
  }
  if (lacks(stored, "/summary/loop_ms")) summary.unexplained_gap_ms = summary.gap_ms;
  if (lacks(stored, "/summary/detailed_steps")) summary.detailed_steps = summary.steps;
}

void upgrade(simdjson::dom::object stored, StepRecord& step) {
  if (!step.loop_ms.other && !step.gap_other_ms) step.gap_other_ms = step.gap_ms;
  for (const auto& [key, rows] : {std::pair("roots", &step.roots), std::pair("parts", &step.parts),
                                  std::pair("blocks", &step.blocks)}) {
    if (rows->empty()) continue;
    const simdjson::dom::object first =
        stored[key].get_object().value().begin().value().get_object().value();
    if (lacks(first, "/flops_source")) give_source(step, *rows);
    if (lacks(first, "/index")) sort_by_number(*rows);
  }
}

}  // namespace flopwatch::detail
