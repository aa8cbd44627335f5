#include "reports/figures.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace flopwatch::detail {

std::vector<BlockGroup> block_groups(const Report& report) {
  std::vector<BlockGroup> groups;
  for (const ModuleRecord& module : report.modules) {
    if (!module.is_block || module.depth == 0) continue;
    if (groups.empty() || !are_alike(*groups.back().front(), module)) groups.emplace_back();
    groups.back().push_back(&module);
  }
  return groups;
}

double median_time(const BlockGroup& group) {
  std::vector<double> ms;
  for (const ModuleRecord* block : group) ms.push_back(time_of(*block).value_or(0));
  std::ranges::sort(ms);
  return ms[(ms.size() - 1) / 2];
}

std::string ranges_of(const std::vector<int>& sorted) {
  constexpr size_t kMaxLength = 200;
  std::string text;
  for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    if (text.size() > kMaxLength) return text + ", ...";
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    absl::StrAppend(&text, text.empty() ? "" : ", ", sorted[first]);
    if (last > first) absl::StrAppend(&text, " to ", sorted[last]);
  }
  return text;
}

}  // namespace flopwatch::detail
