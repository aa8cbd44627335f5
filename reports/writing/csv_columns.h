#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <simdjson.h>

#include "common/notice.h"
#include "flopwatch/report.h"

namespace flopwatch::detail {

/// Finds the columns of a table in its rows, any of which may bring a new one.
///
/// Keys that under 1% of the rows have get only so many columns. Otherwise a run that logs a new
/// key in each step would give a table that grows with the square of the steps.
class CsvColumns {
 public:
  static constexpr size_t kMostRareLogged = 256;
  /// Of models that are rare, each of which has some two dozen.
  static constexpr size_t kMostRareOthers = 2048;

  void note(simdjson::dom::object row);
  /// Settles the columns, and returns their names. No row may be noted afterwards.
  std::vector<std::string> choose();
  /// Set if `choose` has left a key out.
  std::optional<Notice> warning() const;

  using CellVisitor = absl::FunctionRef<void(size_t column, simdjson::dom::element value)>;
  /// Passes over keys that have no column.
  void visit_cells(simdjson::dom::object row, CellVisitor visit);

 private:
  struct Column {
    std::string name;
    int64_t rows;      ///< That have it. It may be too high by `forgotten_rows_`.
    size_t place = 0;  ///< In the table, once that is settled.
  };

  void visit_members(simdjson::dom::object object, bool adds, CellVisitor visit);
  std::optional<size_t> find(bool adds);
  void drop_rare(int64_t below_rows);

  std::vector<Column> columns_;
  absl::flat_hash_map<std::string, size_t> by_name_;
  int64_t rows_ = 0;
  int64_t forgotten_rows_ = 0;  ///< No key that has been dropped was in more.
  size_t next_drop_at_ = 8192;
  bool has_dropped_ = false;

  // The cell that is being visited, and the column that it probably has.
  std::string name_;
  size_t expected_ = 0;
};

}  // namespace flopwatch::detail
