#include "reports/csv.h"

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/strings/str_replace.h>

#include <istream>
#include <nlohmann/json.hpp>
#include <ostream>
#include <sstream>

#include "flopwatch/comparison.h"

namespace flopwatch::detail {
namespace {

using Json = nlohmann::ordered_json;
using RowVisitor = absl::FunctionRef<void(const Json&)>;
using CellVisitor = absl::FunctionRef<void(const std::string& column, const Json& value)>;

std::string text_cell(std::string text) {
  // A spreadsheet would run such a cell as a formula. "-inf" is the number that it looks like.
  if (text.find_first_of("=+-@\t\r") == 0 && text != "-inf") text.insert(text.begin(), '\'');
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

std::string cell(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? text_cell(value.get<std::string>()) : value.dump();
}

void visit_cells(const Json& object, const std::string& prefix, CellVisitor visit) {
  for (const auto& item : object.items()) {
    if (item.value().is_object()) {
      visit_cells(item.value(), prefix + item.key() + ".", visit);
    } else {
      visit(prefix + item.key(), item.value());
    }
  }
}

void write_line(const std::vector<std::string>& cells, std::ostream& out) {
  for (size_t i = 0; i < cells.size(); ++i) out << (i == 0 ? "" : ",") << cells[i];
  out << '\n';
}

// Any row may bring a new column, so `visit_rows` runs twice.
void write_table(absl::FunctionRef<void(RowVisitor)> visit_rows, std::ostream& out) {
  std::vector<std::string> header;
  absl::flat_hash_map<std::string, size_t> places;
  visit_rows([&](const Json& row) {
    visit_cells(row, "", [&](const std::string& column, const Json& /*value*/) {
      if (places.try_emplace(column, header.size()).second) header.push_back(text_cell(column));
    });
  });
  if (header.empty()) return;
  write_line(header, out);
  visit_rows([&](const Json& row) {
    std::vector<std::string> cells(header.size());
    visit_cells(row, "", [&](const std::string& column, const Json& value) {
      cells[places.at(column)] = cell(value);
    });
    write_line(cells, out);
  });
}

void write_rows(const Json& rows, std::ostream& out) {
  write_table(
      [&](RowVisitor visit) {
        for (const Json& row : rows) visit(row);
      },
      out);
}

}  // namespace

void write_steps_csv(std::istream& steps, std::ostream& out) {
  write_table(
      [&](RowVisitor visit) {
        steps.clear();
        steps.seekg(0);
        std::string line;
        std::getline(steps, line);  // The header.
        while (std::getline(steps, line)) {
          Json step = Json::parse(line);
          step.erase("blocks");
          visit(step);
        }
      },
      out);
}

void write_modules_csv(std::istream& report, std::ostream& out) {
  write_rows(Json::parse(report).at("modules"), out);
}

}  // namespace flopwatch::detail

std::string flopwatch::Comparison::to_csv() const {
  std::ostringstream text;
  detail::write_rows(detail::Json::parse(to_json()).at("variants"), text);
  return text.str();
}
