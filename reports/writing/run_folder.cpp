#include "reports/writing/run_folder.h"

#include <absl/functional/function_ref.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "reports/file_names.h"
#include "reports/html/page.h"
#include "reports/writing/csv.h"
#include "reports/writing/csv_columns.h"
#include "reports/writing/json.h"

namespace flopwatch::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAllFiles[] = {kStepsFile,      kReportFile,      kStepsCsvFile,
                                     kModulesCsvFile, kProductsCsvFile, kFindingsCsvFile,
                                     kHtmlFile,       kTraceFile};

[[noreturn]] void fail(const fs::path& path) {
  throw std::system_error(errno, std::generic_category(), path.string());
}

// A reader sees the old file or the new one, never a part.
void replace_file(const fs::path& path, absl::FunctionRef<void(std::ostream&)> write) {
  const fs::path partial = path.string() + ".partial";
  occupy_standard_streams();
  std::ofstream out(partial, std::ios::binary);
  write(out);
  out.close();
  if (!out) {
    const int cause = errno;
    unlink(partial.c_str());
    errno = cause;
    fail(path);
  }
  fs::rename(partial, path);
}

}  // namespace

void occupy_standard_streams() {
  int file = 0;
  do {
    file = open("/dev/null", O_RDWR | O_CLOEXEC);
  } while (file >= 0 && file <= STDERR_FILENO);
  if (file >= 0) close(file);
}

// What the derived files need to know of all the steps. Noting it on the way spares closing two of
// its three readings of steps.jsonl.
struct RunFolder::Seen {
  simdjson::dom::parser parser;
  CsvColumns columns;
  RunSeries series;
};

RunFolder::RunFolder(fs::path path) : path_(std::move(path)), seen_(std::make_unique<Seen>()) {
  move_earlier_run();
  occupy_standard_streams();
  const fs::path steps = path_ / kStepsFile;
  steps_file_ = open(steps.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
  if (steps_file_ < 0) fail(steps);
}

RunFolder::~RunFolder() { close(steps_file_); }

void RunFolder::move_earlier_run() const {
  const auto exists = [&](const char* name) { return fs::exists(path_ / name); };
  if (std::ranges::none_of(kAllFiles, exists)) return;
  fs::path target;
  for (int n = 1; target.empty() || fs::exists(target); ++n) {
    target = path_ / "previous" / std::to_string(n);
  }
  fs::create_directories(target);
  for (const char* name : kAllFiles) {
    if (exists(name)) fs::rename(path_ / name, target / name);
  }
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(path_), {})) {
    if (file.filename() == kMetricsFile || file.extension() == kEventsExtension)
      fs::rename(file, target / file.filename());
  }
}

void RunFolder::append_steps(const RunInfo& run, std::span<const StepRecord> steps) {
  std::string text = std::exchange(has_header_, true) ? "" : header_line(run) + "\n";
  for (const StepRecord& step : steps) {
    const std::string line = step_line(step);
    seen_->columns.note(seen_->parser.parse(line).get_object().value());
    seen_->series.add(SummedStep::of(step));
    (text += line) += '\n';
  }
  const fs::path path = path_ / kStepsFile;
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(steps_file_, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) fail(path);
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
  // Writing to a file that has been deleted succeeds.
  struct stat ours{}, named{};
  if (fstat(steps_file_, &ours) != 0 || stat(path.c_str(), &named) != 0) fail(path);
  if (ours.st_ino != named.st_ino) throw std::runtime_error(path.string() + " has been replaced");
}

void RunFolder::write_report(const Report& report) const {
  replace_file(path_ / kReportFile, [&](std::ostream& out) { out << report.to_json(); });
}

void RunFolder::write_trace(const std::vector<TracedStep>& steps) const {
  if (steps.empty()) return;
  replace_file(path_ / kTraceFile, [&](std::ostream& out) { write_trace_json(steps, out); });
}

std::optional<Warning> RunFolder::end_steps() {
  seen_->columns.choose();
  return seen_->columns.warning();
}

void RunFolder::write_derived_files(const Report& report) {
  const std::string json = report.to_json();
  const auto write_list = [&](const char* name, const char* key) {
    replace_file(path_ / name, [&](std::ostream& out) { write_list_csv(json, key, out); });
  };
  write_list(kModulesCsvFile, "modules");
  if (!report.products.empty()) write_list(kProductsCsvFile, "products");
  if (!report.findings.empty()) write_list(kFindingsCsvFile, "findings");
  replace_file(path_ / kHtmlFile,
               [&](std::ostream& out) { write_html({report, seen_->series}, out); });
  replace_file(path_ / kStepsCsvFile, [&](std::ostream& out) {
    write_steps_csv(path_ / kStepsFile, seen_->columns, out);
  });
}

}  // namespace flopwatch::detail
