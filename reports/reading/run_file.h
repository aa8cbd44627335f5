// From JSON to the records. Unknown keys are ignored, and one that is absent keeps its default.
#pragma once

#include <filesystem>
#include <memory>

#include "flopwatch/report.h"
#include "reports/reading/bad_file.h"

namespace flopwatch::detail {

class DocumentReader;

/// A report.json or a steps.jsonl, whatever its name. Every method throws BadFile.
class RunFile {
 public:
  /// With `peak_tflops`, its figures are given for that peak in place of the run's own.
  explicit RunFile(const std::filesystem::path& path,
                   std::optional<double> peak_tflops = std::nullopt);
  RunFile(const RunFile&) = delete;
  RunFile& operator=(const RunFile&) = delete;
  ~RunFile();

  bool is_report() const { return is_report_; }
  /// Of a file of steps, only `run` is set.
  const Report& report() const { return report_; }

  /// Without logged values and devices. Nothing at the end.
  std::optional<StepRecord> next_step(bool with_modules);
  /// Closes the file and frees its buffers, until the next step is asked for.
  void rest();
  /// Set if the last line was torn, and skipped.
  const std::optional<std::string>& note() const;

 private:
  std::unique_ptr<DocumentReader> reader_;
  const std::optional<double> peak_tflops_;
  Report report_;
  bool is_report_ = false;
  int64_t last_step_ = -1;
};

/// From the text of `Report::to_json`.
Report parse_report(const std::string& json);

/// From one line of a steps.jsonl, without its modules. Nothing for the header. Throws
/// std::invalid_argument with the cause.
std::optional<StepRecord> parse_step(const std::string& line);

}  // namespace flopwatch::detail
