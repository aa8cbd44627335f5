#include "profiler/output/run_store.h"

#include <algorithm>
#include <thread>

#include "profiler/output/earlier_runs.h"
#include "profiler/output/run_setup.h"
#include "reports/file_names.h"

namespace flopwatch::detail {
namespace {

constexpr std::chrono::seconds kRetryPeriod(1);

bool may_pass(const std::error_code& error) {
  constexpr int kPassing[] = {ENOSPC, EDQUOT, EMFILE, ENFILE, ENOMEM, EIO, ESTALE};
  return std::ranges::count(kPassing, error.value()) > 0;
}

// Closing must not take long, so the last tries follow each other soon.
void persist(absl::FunctionRef<bool()> succeeds) {
  for (int tries = 1; !succeeds() && tries < 4; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

}  // namespace

RunStore::RunStore(std::filesystem::path output, RunInfo run, Warn warn)
    : output_(std::move(output)),
      warn_(std::move(warn)),
      run_(std::move(run)),
      folder_(folder_of(output_, run_)) {
  try {
    open();
    folder_.files().place_of(kStepsFile);
    folder_.files().look_for_others();
    folder_.steps().flush();
  } catch (const std::system_error& error) {
    if (!may_pass(error.code())) throw std::runtime_error(error.code().message());
    retry_at_ = Clock::now() + kRetryPeriod;
  }
}

void RunStore::open() {
  if (!lock_) lock_.emplace(folder_.files().folder());
  if (!is_cleared_) move_earlier_runs(output_, run_);
  is_cleared_ = true;
}

void RunStore::add_steps(std::span<const StepRecord> steps) {
  if (steps.empty()) return;
  // What waits from before is what the disk has refused.
  if (folder_.steps().waiting_bytes() > kMaxWaitingBytes) {
    warn_({Code::write_failed, kCannotKeepUp});
    return;
  }
  folder_.begin_steps(run_);
  for (const StepRecord& step : steps) folder_.add_step(step);
}

void RunStore::set_report(Report report) {
  folder_.begin_steps(run_);
  waiting_files_ = folder_.files_of(std::move(report));
}

void RunStore::set_trace(std::vector<TracedStep> steps) {
  if (!steps.empty()) waiting_files_.push_back(RunFolder::file_of(std::move(steps)));
}

bool RunStore::attempt(absl::FunctionRef<void()> write) {
  try {
    open();
    write();
    return true;
  } catch (const std::system_error& error) {
    cause_ = error.code().message();
  } catch (const std::exception& error) {
    cause_ = error.what();
  }
  return false;
}

bool RunStore::write_steps() {
  return attempt([this] { folder_.steps().flush(); });
}

bool RunStore::write_files() {
  std::erase_if(waiting_files_, [this](const RunFolder::File& file) {
    return attempt([&] { folder_.files().replace(file.name, file.write); });
  });
  return waiting_files_.empty();
}

void RunStore::write() {
  const bool is_retry = retry_at_ && Clock::now() >= *retry_at_;
  const bool has_steps = write_steps();
  // A report may be large, so one that has failed waits for its time.
  if (!retry_at_ || is_retry) write_files();
  if (auto warning = folder_.files().take_warning()) warn_(*std::move(warning));
  if (has_steps && waiting_files_.empty()) {
    retry_at_.reset();
  } else if (!retry_at_ || is_retry) {
    retry_at_ = Clock::now() + kRetryPeriod;
    if (is_retry) warn_({Code::write_failed, "a write has failed, and is tried again", cause_});
  }
}

void RunStore::end_steps() {
  waiting_files_.clear();  // The final report is about to follow.
  retry_at_.reset();
  persist([this] { return write_steps(); });
  folder_.steps().give_up();
  attempt([this] { folder_.files().look_for_others(); });
  for (auto warning : {folder_.files().take_warning(), folder_.end_steps()}) {
    if (warning) warn_(*std::move(warning));
  }
}

std::vector<std::string> RunStore::finish() {
  persist([this] {
    const bool has_steps = write_steps();
    return write_files() && has_steps;
  });
  if (auto warning = folder_.files().take_warning()) warn_(*std::move(warning));
  std::vector<std::string> names;
  names.reserve(waiting_files_.size());
  for (const RunFolder::File& file : waiting_files_) names.push_back(file.name);
  return names;
}

}  // namespace flopwatch::detail
