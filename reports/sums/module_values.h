#pragma once

#include "reports/figure_table.h"

namespace flopwatch::detail {

struct TreeRow {
  Mean Terms::* term;
  InTree rule;
};

constexpr size_t count_tree_rows() {
  size_t count = 0;
  for_each_term([&](const Key& key, auto /*term*/) { count += key.tree != InTree::by_hand; });
  return count;
}

constexpr auto list_tree_rows() {
  std::array<TreeRow, count_tree_rows()> rows = {};
  size_t count = 0;
  for_each_term([&]<typename Term>(const Key& key, Term Terms::* term) {
    if constexpr (std::same_as<Term, Mean>) {
      if (key.tree != InTree::by_hand) rows[count++] = {term, key.tree};
    }
  });
  return rows;
}

/// What one step has measured for one module, of the figures that are `in_tree` in their table.
class ModuleValues {
 public:
  /// As in `values.of<&Terms::busy_ms>() += ms`.
  template <Mean Terms::* kTerm>
  double& of() {
    constexpr auto kPlace = std::ranges::find(kRows, kTerm, &TreeRow::term) - kRows.begin();
    return std::get<kPlace>(values_);
  }
  void add_child(const ModuleValues& child) {
    for (size_t i = 0; i < kCount; ++i) {
      if (kRows[i].rule == InTree::adds_up) values_[i] += child.values_[i];
    }
  }
  void put_into(Terms& step) const {
    for (size_t i = 0; i < kCount; ++i) step.*kRows[i].term = Mean::of(values_[i]);
  }

 private:
  static constexpr auto kRows = list_tree_rows();
  static constexpr size_t kCount = kRows.size();

  std::array<double, kCount> values_ = {};
};

}  // namespace flopwatch::detail
