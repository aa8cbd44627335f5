#include "reports/run_writer.h"

#include <utility>

namespace flopwatch::detail {
namespace {

// The thread wakes by itself, which spares each step a system call.
constexpr std::chrono::milliseconds kWritePeriod(100);
constexpr std::chrono::seconds kReportPeriod(5);
constexpr size_t kMaxQueuedSteps = 100'000;

}  // namespace

RunWriter::RunWriter(const std::filesystem::path& folder)
    : folder_(folder), thread_([this] { run(); }) {}

RunWriter::~RunWriter() { stop(); }

void RunWriter::set_run(RunInfo run) {
  const std::scoped_lock lock(mutex_);
  run_ = std::move(run);
}

void RunWriter::add_step(StepRecord step) {
  const std::scoped_lock lock(mutex_);
  if (has_failed_) return;
  if (steps_.size() < kMaxQueuedSteps) {
    steps_.push_back(std::move(step));
  } else {
    error_ = "the disk cannot keep up, so some steps are missing from steps.jsonl";
  }
}

bool RunWriter::wants_report() const { return Clock::now() >= next_report_; }

void RunWriter::set_report(Report report) {
  next_report_ = Clock::now() + kReportPeriod;
  const std::scoped_lock lock(mutex_);
  report_ = std::move(report);
}

void RunWriter::finish(Report report) {
  stop();
  set_run(report.run);
  set_report(std::move(report));
  write_queued(true);
}

std::optional<std::string> RunWriter::take_error() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(error_, std::nullopt);
}

void RunWriter::run() {
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kWritePeriod, [this] { return is_stopping_; })) {
    lock.unlock();
    write_queued(false);
    lock.lock();
  }
}

void RunWriter::stop() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void RunWriter::write_queued(bool is_last) {
  std::unique_lock lock(mutex_);
  const std::vector<StepRecord> steps = std::exchange(steps_, {});
  const std::optional<Report> report = std::exchange(report_, std::nullopt);
  if (has_failed_ || (steps.empty() && !report)) return;
  const RunInfo run = run_;
  lock.unlock();
  try {
    folder_.append_steps(run, steps);
    if (report) folder_.write_report(*report);
    if (is_last) folder_.write_csv_files();
  } catch (const std::exception& error) {
    lock.lock();
    has_failed_ = true;
    error_ = std::string("the run's files are no longer written: ") + error.what();
  }
}

}  // namespace flopwatch::detail
