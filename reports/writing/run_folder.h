#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "flopwatch/report.h"
#include "reports/writing/trace.h"

namespace flopwatch::detail {

/// The files of one run. Every method throws std::exception with the path and the cause.
class RunFolder {
 public:
  /// Moves an earlier run to previous/<n>/, and opens steps.jsonl. The folder must exist.
  explicit RunFolder(std::filesystem::path path);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Writes the header line first, if this is the first call. Throws if the file is gone.
  void append_steps(const RunInfo& run, std::span<const StepRecord> steps);
  /// Replaces report.json atomically.
  void write_report(const Report& report) const;
  /// After the last step. Returns the warning about keys that get no column in steps.csv, if any.
  std::optional<Warning> end_steps();
  /// The CSV files and the page.
  void write_derived_files(const Report& report);
  /// Without any step, there is no file.
  void write_trace(const std::vector<TracedStep>& steps) const;

 private:
  struct Seen;

  void move_earlier_run() const;

  const std::filesystem::path path_;
  const std::unique_ptr<Seen> seen_;
  int steps_file_ = -1;
  bool has_header_ = false;
};

/// Opens /dev/null in place of each standard stream that is closed. Otherwise the next file would
/// get its number, and with it whatever the process prints.
void occupy_standard_streams();

}  // namespace flopwatch::detail
