#pragma once

#include <chrono>
#include <span>

#include "profiler/output/folder_lock.h"
#include "reports/writing/run_folder.h"

namespace flopwatch::detail {

/// Gets one run onto the disk, and keeps what it could not write for the next try. It is for one
/// thread, and waits for the disk.
class RunStore {
 public:
  using Clock = std::chrono::steady_clock;
  using Warn = std::function<void(Notice)>;

  /// The most that waits for the disk in one place.
  static constexpr size_t kMaxWaitingBytes = size_t{64} << 20U;
  static constexpr const char* kCannotKeepUp =
      "the disk cannot keep up, so some steps are missing from steps.jsonl";

  /// Throws std::exception if the folder can never be written. A disk that is full for now, or a
  /// lack of descriptors, only puts the opening off.
  RunStore(std::filesystem::path output, RunInfo run, Warn warn);

  // These only note what is to be written.
  void set_run(RunInfo run) { run_ = std::move(run); }
  void add_steps(std::span<const StepRecord> steps);
  void set_report(Report report);
  void set_trace(std::vector<TracedStep> steps);

  /// Tries once to write all that waits. It warns if writes have been failing for a while.
  void write();
  /// When `write` should be called again, if something still waits.
  std::optional<Clock::time_point> retry_at() const { return retry_at_; }

  /// Tries a few more times to write the steps, and gives up on the rest.
  void end_steps();
  /// The same for all files. Returns the names of those that could not be written.
  std::vector<std::string> finish();

  int64_t stored_steps() { return folder_.steps().stored_steps(); }
  /// Of the latest write that failed, if any has.
  const std::string& cause() const { return cause_; }

 private:
  void open();
  /// Each returns whether it has succeeded.
  bool attempt(absl::FunctionRef<void()> write);
  bool write_steps();
  bool write_files();

  const std::filesystem::path output_;
  const Warn warn_;
  RunInfo run_;
  std::optional<FolderLock> lock_;
  RunFolder folder_;
  bool is_cleared_ = false;  ///< Earlier runs have been moved away.
  std::vector<RunFolder::File> waiting_files_;
  std::optional<Clock::time_point> retry_at_;
  std::string cause_;
};

}  // namespace flopwatch::detail
