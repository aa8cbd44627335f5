#include "reports/writing/csv_columns.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>

namespace flopwatch::detail {
namespace {

// Programs may read columns by position: the figures from the front, and logged values from the
// end. So those that the format has gained lie between the two, in the order of their releases.
enum class Format : uint8_t { first, second, third, fourth, fifth };

Format format_of(std::string_view name, bool are_rows_modules) {
  if (name.starts_with("logged.")) return Format::first;
  const std::string_view key = name.substr(name.rfind('.') + 1);
  if (name == "device_ms.queued" || name == "times_launches" || name == "is_detailed" ||
      name.starts_with("overhead_"))
    return Format::fifth;
  if (name.starts_with("device_ms.") || key == "product_ms" || key == "started_at" ||
      key == "gap_other_ms")
    return Format::fourth;
  // A step and a variant have had their source from the start, and a module has not.
  const bool is_of_module = are_rows_modules || key != name;
  if (key == "flops_source" && is_of_module) return Format::third;
  if (name.starts_with("parts.") || name.starts_with("loop_ms.")) return Format::second;
  const bool is_later = key == "optimizer_flops" || key == "eval_flops" || key == "is_part";
  return is_later ? Format::second : Format::first;
}

}  // namespace

std::optional<size_t> CsvColumns::find(bool adds) {
  if (expected_ >= columns_.size() || columns_[expected_].name != name_) {
    if (adds && by_name_.try_emplace(name_, columns_.size()).second)
      columns_.push_back({name_, forgotten_rows_});
    const auto found = by_name_.find(name_);
    if (found == by_name_.end()) return std::nullopt;
    expected_ = found->second;
  }
  return expected_++;
}

void CsvColumns::visit_members(simdjson::dom::object object, bool adds, CellVisitor visit) {
  const size_t prefix = name_.size();
  const bool is_module = name_.starts_with("roots.") || name_.starts_with("parts.");
  for (const auto member : object) {
    if (prefix == 0 && (member.key == "blocks" || member.key == "cells_ms")) continue;
    if (is_module && member.key == "index" && member.value.is_number()) continue;
    name_ += member.key;
    if (member.value.is_object()) {
      name_ += '.';
      visit_members(member.value.get_object().value(), adds, visit);
    } else if (const auto column = find(adds)) {
      visit(*column, member.value);
    }
    name_.resize(prefix);
  }
}

void CsvColumns::visit_cells(simdjson::dom::object row, CellVisitor visit) {
  expected_ = 0;
  visit_members(row, /*adds=*/false, [&](size_t column, simdjson::dom::element value) {
    visit(columns_[column].place, value);
  });
}

void CsvColumns::note(simdjson::dom::object row) {
  ++rows_;
  expected_ = 0;
  visit_members(row, /*adds=*/true, [this](size_t column, simdjson::dom::element /*value*/) {
    ++columns_[column].rows;
  });
  // Keys in a thousandth of the rows are forgotten early, so that they cannot fill the memory.
  if (columns_.size() < next_drop_at_) return;
  forgotten_rows_ = rows_ / 1000;
  drop_rare(forgotten_rows_ + 1);
  next_drop_at_ = std::max(next_drop_at_, 2 * columns_.size());
}

void CsvColumns::drop_rare(int64_t below_rows) {
  size_t rare_logged = 0;
  size_t rare_others = 0;
  std::vector<Column> kept;
  by_name_.clear();
  for (Column& column : columns_) {
    const bool is_dropped = column.rows < below_rows &&
                            (column.name.starts_with("logged.") ? ++rare_logged > kMostRareLogged
                                                                : ++rare_others > kMostRareOthers);
    has_dropped_ |= is_dropped;
    if (is_dropped) continue;
    by_name_.emplace(column.name, kept.size());
    kept.push_back(std::move(column));
  }
  columns_ = std::move(kept);
}

std::vector<std::string> CsvColumns::choose() {
  drop_rare((rows_ + 99) / 100);
  std::vector<std::string> names;
  names.reserve(columns_.size());
  const bool are_rows_modules = by_name_.contains("path");
  const auto add = [&](std::span<Column> columns, Format format) {
    for (Column& column : columns) {
      if (format_of(column.name, are_rows_modules) != format) continue;
      column.place = names.size();
      names.push_back(column.name);
    }
  };
  const auto logged = std::ranges::find_if(
      columns_, [](const Column& column) { return column.name.starts_with("logged."); });
  add({columns_.begin(), logged}, Format::first);
  add(columns_, Format::second);
  add(columns_, Format::third);
  add(columns_, Format::fourth);
  add(columns_, Format::fifth);
  add({logged, columns_.end()}, Format::first);
  return names;
}

std::optional<Notice> CsvColumns::warning() const {
  if (!has_dropped_) return std::nullopt;
  return Notice{Code::rare_keys,
                absl::StrCat("steps.csv has columns for only the first ", kMostRareLogged,
                             " keys that under 1% of the steps have; steps.jsonl has them all")};
}

}  // namespace flopwatch::detail
