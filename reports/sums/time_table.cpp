#include "reports/sums/time_table.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include "reports/fields.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kColumns = kStatesInStep.size() + 1;
static_assert(count_keys<LoopTimes>() == kLoopParts.size() &&
              count_keys<DeviceSplit>() == kStatesInStep.size());

struct CellNames {
  CellNames() {
    for_each_key<LoopTimes>([&](const Key& part, auto /*member*/) {
      const auto add = [&](const char* state) {
        in_order.push_back(absl::StrCat(part.c_name(), ".", state));
        places.emplace(in_order.back(), in_order.size() - 1);
      };
      for_each_key<DeviceSplit>([&](const Key& state, auto /*member*/) { add(state.c_name()); });
      add("gap");
    });
  }

  std::vector<std::string> in_order;
  absl::flat_hash_map<std::string, size_t> places;
};

// Never destroyed: a step may end while the process exits.
const CellNames& cell_names() {
  static const auto* names = new CellNames;
  return *names;
}

}  // namespace

TimeCells cells_of(const TimeTable& table) {
  TimeCells cells;
  for (size_t i = 0; i < kLoopParts.size() * kColumns; ++i) {
    if (const double ms = table.rows[i / kColumns].ms[i % kColumns]; ms > 0)
      cells.emplace_back(cell_names().in_order[i], ms);
  }
  return cells;
}

TimeTable table_of(const TimeCells& cells) {
  TimeTable table;
  const auto& places = cell_names().places;
  for (const auto& [name, ms] : cells) {
    if (const auto found = places.find(name); found != places.end())
      table.rows[found->second / kColumns].ms[found->second % kColumns] = ms;
  }
  return table;
}

}  // namespace flopwatch::detail
