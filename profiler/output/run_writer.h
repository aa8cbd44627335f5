#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <thread>

#include "common/notice.h"
#include "flopwatch/report.h"
#include "reports/writing/trace.h"

namespace flopwatch::detail {

/// Formats and writes a run on a thread of its own, so that a step never waits for the disk.
///
/// Only the constructor throws. A write that fails is tried again, and a warning says what is
/// missing in the end. The calls that wait give up once the thread has made no progress for
/// `patience`, and leave it behind.
class RunWriter {
 public:
  /// The rank and the world size of `run` say which folder in `output` it writes to.
  RunWriter(const std::filesystem::path& output, const RunInfo& run,
            std::chrono::seconds patience = std::chrono::seconds(60));
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;
  ~RunWriter();

  /// Before the first step.
  void set_run(RunInfo run);
  /// It waits only if the queue is full and the thread is busy formatting, never for the disk.
  void add_step(StepRecord step);
  /// Whether report.json is due for a fresh copy after this step.
  bool wants_report(int64_t step) const;
  /// `build` runs on the writer's thread, and so must own all that it reads.
  void set_report(std::function<Report()> build);

  /// Waits until the steps are written. Only `finish` may follow.
  void end_steps();
  /// Waits until `report` is written, and the files that derive from it and the steps.
  /// `build_trace` runs on the writer's thread too.
  void finish(Report report, std::function<std::vector<TracedStep>()> build_trace = nullptr);

  /// Those since the last call.
  std::vector<Notice> take_warnings();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { opening, writing_steps, steps_written, ended };
  class Worker;

  /// Returns false if the thread hangs, now or before.
  bool reach(Stage stage);
  /// Returns false if the thread does not empty the queue because it waits for the disk.
  bool wait_for_room();

  const std::chrono::seconds patience_;
  Clock::time_point next_report_;
  const std::shared_ptr<Worker> worker_;  // The thread owns it too.
  std::thread thread_;
};

}  // namespace flopwatch::detail
