#include "reports/writing/csv.h"

#include <absl/strings/str_replace.h>

#include <charconv>
#include <ostream>
#include <sstream>

#include "flopwatch/comparison.h"
#include "reports/reading/document_reader.h"
#include "reports/reading/given_peak.h"
#include "reports/reading/read_run.h"
#include "reports/writing/csv_columns.h"
#include "reports/writing/json.h"

namespace flopwatch::detail {
namespace {

using RowVisitor = absl::FunctionRef<void(simdjson::dom::object)>;
using RowSource = absl::FunctionRef<void(RowVisitor)>;

void append_text(std::string_view text, std::string& line) {
  // A spreadsheet would run such a cell as a formula. "-inf" is the number that it looks like.
  const size_t first = std::min(text.find_first_not_of(" \n"), text.size());
  const bool is_formula = text.find_first_of("=+-@\t\r") == first && text != "-inf";
  // Some split cells at a semicolon or a tab.
  const bool needs_quotes = text.find_first_of(",;\t\"\r\n") != std::string::npos;
  if (needs_quotes) line += '"';
  if (is_formula) line += '\'';
  if (needs_quotes) {
    line += absl::StrReplaceAll(std::string(text), {{"\"", "\"\""}}) + '"';
  } else {
    line += text;
  }
}

template <typename Number>
void append_number(Number number, std::string& line) {
  std::array<char, 32> digits{};
  line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

void append_cell(simdjson::dom::element value, std::string& line) {
  if (value.is_string()) {
    append_text(value.get_string().value(), line);
  } else if (value.is_int64()) {
    append_number(value.get_int64().value(), line);
  } else if (value.is_double()) {
    append_number(value.get_double().value(), line);
  } else if (!value.is_null()) {
    append_text(simdjson::minify(value), line);
  }
}

// For each column with the MFU or HFU of a step or a model, the column with its rate.
std::vector<std::optional<size_t>> rate_columns(const std::vector<std::string>& names) {
  std::vector<std::optional<size_t>> rates(names.size());
  absl::flat_hash_map<std::string_view, size_t> places;
  for (size_t i = 0; i < names.size(); ++i) places.emplace(names[i], i);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string owner = names[i].substr(0, names[i].rfind('.') + 1);
    const bool is_mfu = names[i] == owner + "mfu";
    if (owner.starts_with("logged.") || (!is_mfu && names[i] != owner + "hfu")) continue;
    const auto rate = places.find(owner + (is_mfu ? "tflops_model" : "tflops_hardware"));
    if (rate != places.end()) rates[i] = rate->second;
  }
  return rates;
}

void append_utilisation(std::optional<simdjson::dom::element> rate, double peak_tflops,
                        std::string& line) {
  if (!rate || !rate->is_number()) return;
  if (const auto share = utilisation(rate->get_double().value(), peak_tflops))
    append_number(*share, line);
}

void write_rows(RowSource rows, CsvColumns& columns, std::ostream& out,
                std::optional<double> peak_tflops = std::nullopt) {
  const std::vector<std::string> names = columns.choose();
  if (names.empty()) return;
  std::string line;
  const auto end_line = [&] {
    line.back() = '\n';
    out << line;
    line.clear();
  };
  for (const std::string& name : names) {
    append_text(name, line);
    line += ',';
  }
  end_line();
  std::vector<std::optional<simdjson::dom::element>> cells(names.size());
  const std::vector<std::optional<size_t>> rates = rate_columns(names);
  rows([&](simdjson::dom::object row) {
    columns.visit_cells(row, [&](size_t at, simdjson::dom::element value) { cells[at] = value; });
    for (size_t i = 0; i < cells.size(); ++i) {
      if (const auto& rate = rates[i]; rate && peak_tflops) {
        append_utilisation(cells[*rate], *peak_tflops, line);
      } else if (const auto& cell = cells[i]) {
        append_cell(*cell, line);
      }
      line += ',';
    }
    std::ranges::fill(cells, std::nullopt);
    end_line();
  });
}

std::optional<Notice> write_table(RowSource rows, std::ostream& out,
                                  std::optional<double> peak_tflops = std::nullopt) {
  CsvColumns columns;
  rows([&](simdjson::dom::object row) { columns.note(row); });
  write_rows(rows, columns, out, peak_tflops);
  return columns.warning();
}

void visit_lines(const std::filesystem::path& steps, RowVisitor visit) {
  DocumentReader reader(steps);
  reader.next();  // The header.
  while (const auto step = reader.next()) visit(*step);
}

}  // namespace

std::optional<Notice> write_steps_csv(const std::filesystem::path& steps, std::ostream& out,
                                      std::optional<double> peak_tflops) {
  return write_table([&](RowVisitor visit) { visit_lines(steps, visit); }, out, peak_tflops);
}

void write_steps_csv(const std::filesystem::path& steps, CsvColumns& columns, std::ostream& out) {
  write_rows([&](RowVisitor visit) { visit_lines(steps, visit); }, columns, out);
}

void write_job_csv(const RunFiles& files, std::ostream& out) {
  simdjson::dom::parser parser;
  const auto row_of = [&](const SummedStep& step) {
    StepRecord record;
    std::tie(record.step, record.status) = std::pair(step.number, step.status);
    set_figures(record, step.sums);
    return parser.parse(merged_step_line(record, step.ranks)).get_object().value();
  };
  CsvColumns columns;
  columns.note(row_of({}));  // Every row has the same keys.
  write_rows(
      [&](RowVisitor visit) {
        visit_job_steps(files, [&](const SummedStep& step) { visit(row_of(step)); });
      },
      columns, out);
}

void write_list_csv(const std::string& json, std::string_view key, std::ostream& out) {
  simdjson::dom::parser parser;
  const simdjson::dom::array rows = parser.parse(json)[key].get_array().value();
  write_table(
      [&](RowVisitor visit) {
        for (const simdjson::dom::element row : rows) visit(row.get_object().value());
      },
      out);
}

}  // namespace flopwatch::detail

std::string flopwatch::Comparison::to_csv() const {
  std::ostringstream text;
  detail::write_list_csv(to_json(), "variants", text);
  return text.str();
}
