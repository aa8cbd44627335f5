#include "reports/writing/run_folder.h"

#include <ostream>

#include "reports/file_names.h"
#include "reports/html/page.h"
#include "reports/writing/csv.h"
#include "reports/writing/json.h"

namespace flopwatch::detail {

void RunFolder::begin_steps(const RunInfo& run) {
  if (!std::exchange(has_header_, true)) steps_.add_line(header_line(run));
}

void RunFolder::add_step(const StepRecord& step) {
  columns_.note(step);
  series_.add(step);
  steps_.add_line(step_line(step));
}

std::optional<Notice> RunFolder::end_steps() {
  column_names_ = columns_.choose();
  return columns_.warning();
}

std::vector<RunFolder::File> RunFolder::files_of(Report report) const {
  std::vector<File> files = {
      {kReportFile, [json = report.to_json()](std::ostream& out) { out << json; }}};
  if (!report.is_final) return files;
  const auto run = std::make_shared<const Run>(Run{std::move(report), series_});
  const auto add_list = [&](const char* name, auto list) {
    files.push_back({name, [=](std::ostream& out) { write_list_csv(run->report.*list, out); }});
  };
  add_list(kModulesCsvFile, &Report::modules);
  if (!run->report.products.empty()) add_list(kProductsCsvFile, &Report::products);
  if (!run->report.findings.empty()) add_list(kFindingsCsvFile, &Report::findings);
  files.push_back({kHtmlFile, [run](std::ostream& out) { write_html(*run, out); }});
  files.push_back({kStepsCsvFile, [this](std::ostream& out) {
                     write_steps_csv(steps_.path(), column_names_, out);
                   }});
  return files;
}

RunFolder::File RunFolder::file_of(std::vector<TracedStep> steps) {
  return {kTraceFile,
          [steps = std::move(steps)](std::ostream& out) { write_trace_json(steps, out); }};
}

}  // namespace flopwatch::detail
