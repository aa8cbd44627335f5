#include "reports/writing/run_folder.h"

#include <ostream>

#include "reports/file_names.h"
#include "reports/html/page.h"
#include "reports/writing/csv.h"
#include "reports/writing/csv_columns.h"
#include "reports/writing/json.h"

namespace flopwatch::detail {

// What the derived files need to know of all the steps. Noting it on the way spares closing two of
// its three readings of steps.jsonl.
struct RunFolder::Seen {
  simdjson::dom::parser parser;
  CsvColumns columns;
  RunSeries series;
};

RunFolder::RunFolder(std::filesystem::path path)
    : files_(std::move(path)), seen_(std::make_unique<Seen>()) {}

RunFolder::~RunFolder() = default;

void RunFolder::begin_steps(const RunInfo& run) {
  if (!std::exchange(has_header_, true)) steps_.add_line(header_line(run));
}

void RunFolder::add_step(const StepRecord& step) {
  const std::string line = step_line(step);
  seen_->columns.note(seen_->parser.parse(line).get_object().value());
  seen_->series.add(SummedStep::of(step));
  steps_.add_line(line);
}

std::optional<Notice> RunFolder::end_steps() {
  seen_->columns.choose();
  return seen_->columns.warning();
}

std::vector<RunFolder::File> RunFolder::files_of(Report report) const {
  const auto json = std::make_shared<const std::string>(report.to_json());
  std::vector<File> files = {{kReportFile, [json](std::ostream& out) { out << *json; }}};
  if (!report.is_final) return files;
  const auto add_list = [&](const char* name, const char* key) {
    files.push_back({name, [=](std::ostream& out) { write_list_csv(*json, key, out); }});
  };
  add_list(kModulesCsvFile, "modules");
  if (!report.products.empty()) add_list(kProductsCsvFile, "products");
  if (!report.findings.empty()) add_list(kFindingsCsvFile, "findings");
  files.push_back({kHtmlFile, [run = Run{std::move(report), seen_->series}](std::ostream& out) {
                     write_html(run, out);
                   }});
  files.push_back({kStepsCsvFile, [this](std::ostream& out) {
                     write_steps_csv(steps_.path(), seen_->columns, out);
                   }});
  return files;
}

RunFolder::File RunFolder::file_of(std::vector<TracedStep> steps) {
  return {kTraceFile,
          [steps = std::move(steps)](std::ostream& out) { write_trace_json(steps, out); }};
}

}  // namespace flopwatch::detail
