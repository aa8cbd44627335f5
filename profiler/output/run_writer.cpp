#include "profiler/output/run_writer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <pthread.h>

#include <bit>
#include <utility>

#include "common/mutex.h"
#include "profiler/output/run_store.h"
#include "profiler/support/threads.h"
#include "profiler/support/waiting.h"

namespace flopwatch::detail {
namespace {

// A step is written as soon as it is known, in case the process is killed. Those that follow within
// this time wait for each other, which spares them a system call.
constexpr std::chrono::milliseconds kWritePeriod(20);
constexpr std::chrono::seconds kReportPeriod(5);
constexpr int kPausePerReport = 20;  // In multiples of the time that the last one took.

size_t bytes_of(const StepRecord& step) {
  constexpr size_t kName = 64;
  const size_t modules = step.roots.size() + step.parts.size() + step.blocks.size();
  return sizeof(step) + (step.logged.size() * kName) + (modules * (sizeof(ModuleRecord) + kName));
}

// A thread that waits for a dead disk gets no processor time.
int64_t processor_time_of(std::thread& thread) {
  clockid_t clock{};
  timespec time{};
  if (pthread_getcpuclockid(thread.native_handle(), &clock) == 0) clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

class RunWriter::Worker {
 public:
  struct Orders {
    std::vector<StepRecord> steps;
    size_t bytes = 0;
    bool has_overflowed = false;
    std::optional<RunInfo> run;
    std::function<Report()> report;
    std::function<std::vector<TracedStep>()> trace;
    std::optional<Stage> stage;
  };

  void order(absl::FunctionRef<void(Orders&)> change) {
    const Lock lock(mutex_);
    change(orders_);
    announce_orders();
  }

  /// Moves the step into the queue, unless that is full.
  bool try_to_add(StepRecord& step) {
    const Lock lock(mutex_);
    if (orders_.bytes > RunStore::kMaxWaitingBytes) return false;
    orders_.bytes += bytes_of(step);
    orders_.steps.push_back(std::move(step));
    announce_orders();
    return true;
  }

  // A fault that lasts is reported again and again, and nobody may be taking the warnings.
  void warn(Notice warning) {
    const Lock lock(mutex_);
    if (std::ranges::count(warnings_, warning.message, &Notice::message) == 0)
      warnings_.push_back(std::move(warning));
  }

  bool is_full() {
    const Lock lock(mutex_);
    return orders_.bytes > RunStore::kMaxWaitingBytes;
  }

  bool has_overflowed() {
    const Lock lock(mutex_);
    return orders_.has_overflowed;
  }

  void count_step() { ++steps_; }

  /// Empty if every step is in the file.
  std::string missing_steps() const {
    if (stored_steps_ == steps_) return "";
    return absl::StrCat("steps.jsonl lacks ", steps_ - stored_steps_, " of ", steps_.load(),
                        " steps, and ");
  }

  std::vector<Notice> take_warnings() {
    const Lock lock(mutex_);
    return std::exchange(warnings_, {});
  }

  Stage stage() const { return stage_; }

  void run(const std::filesystem::path& output, const RunInfo& run) {
    try {
      RunStore store(output, run, [this](Notice warning) { warn(std::move(warning)); });
      stage_ = Stage::writing_steps;
      write_until_told(store);
    } catch (const std::exception& error) {
      if (stage_ == Stage::opening) {
        warn({Code::write_failed, error.what()});
      } else {
        warn({Code::write_failed, "the run's files are no longer written", error.what()});
      }
    }
    stage_ = Stage::ended;
  }

 private:
  // While steps come faster than `kWritePeriod` the thread is never idle, and no step wakes it.
  void announce_orders() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    has_orders_ = true;
    if (std::exchange(is_idle_, false) || orders_.stage) wake_.notify_one();
  }

  // They are empty if none have come by `wake_at`.
  Orders take_orders(Clock::time_point not_before, std::optional<Clock::time_point> wake_at) {
    const Lock lock(mutex_);
    while (!orders_.stage && Clock::now() < not_before) wake_.wait_until(mutex_, not_before);
    for (is_idle_ = !has_orders_; !has_orders_ && !wake_at;) wake_.wait(mutex_);
    while (!has_orders_ && wake_at && Clock::now() < *wake_at) wake_.wait_until(mutex_, *wake_at);
    is_idle_ = has_orders_ = false;
    return std::exchange(orders_, {});
  }

  void write(RunStore& store) {
    store.write();
    stored_steps_ = store.stored_steps();
  }

  void end_steps(RunStore& store) {
    store.end_steps();
    stored_steps_ = store.stored_steps();
    if (const std::string missing = missing_steps(); !missing.empty()) {
      warn(
          {Code::write_failed, absl::StrCat(missing, "other files may be missing"), store.cause()});
    }
    stage_ = Stage::steps_written;
  }

  // A report costs as much as all modules do, also idle ones. So a large one leaves a longer pause.
  void write_interim_report(RunStore& store) {
    const Clock::time_point began = Clock::now();
    store.set_report(std::exchange(report_, nullptr)());
    write(store);
    const Clock::duration pause = kPausePerReport * (Clock::now() - began);
    report_at_ = began + std::min<Clock::duration>(pause, kReportPeriod);
  }

  void write_until_told(RunStore& store) {
    for (Clock::time_point not_before;;) {
      std::optional<Clock::time_point> wake_at = store.retry_at();
      if (report_) wake_at = std::min(wake_at.value_or(report_at_), report_at_);
      Orders orders = take_orders(not_before, wake_at);
      if (orders.run) store.set_run(*orders.run);
      if (orders.report || orders.stage) report_ = std::move(orders.report);
      store.add_steps(orders.steps);
      if (orders.stage && stage_ == Stage::writing_steps) end_steps(store);
      if (orders.stage == Stage::ended) {
        if (report_) store.set_report(std::exchange(report_, nullptr)());
        if (orders.trace) store.set_trace(orders.trace());
        break;
      }
      if (stage_ != Stage::writing_steps) continue;
      write(store);
      if (!orders.steps.empty()) not_before = Clock::now() + kWritePeriod;
      if (report_ && Clock::now() >= report_at_) write_interim_report(store);
    }
    const std::vector<std::string> unwritten = store.finish();
    if (!unwritten.empty() && missing_steps().empty()) {
      warn({Code::write_failed,
            absl::StrCat(absl::StrJoin(unwritten, ", "), " could not be written"), store.cause()});
    }
  }

  // Only the thread uses these two.
  std::function<Report()> report_;
  Clock::time_point report_at_;

  std::atomic<Stage> stage_ = Stage::opening;
  std::atomic<int64_t> steps_ = 0;  // All that were meant for the file.
  std::atomic<int64_t> stored_steps_ = 0;

  Mutex mutex_;  // Never held during a write.
  Condition wake_;
  Orders orders_ ABSL_GUARDED_BY(mutex_);
  bool has_orders_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_idle_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Notice> warnings_ ABSL_GUARDED_BY(mutex_);
};

// The path is made absolute because the job may change its directory.
RunWriter::RunWriter(const std::filesystem::path& output, const RunInfo& run,
                     std::chrono::seconds patience)
    : patience_(patience),
      worker_(std::make_shared<Worker>()),
      thread_(start_thread(
          [worker = worker_, path = absolute(output), run] { worker->run(path, run); })) {
  if (reach(Stage::writing_steps) && worker_->stage() != Stage::ended) return;
  reach(Stage::ended);
  throw std::runtime_error(take_warnings().at(0).text());
}

RunWriter::~RunWriter() { reach(Stage::ended); }

bool RunWriter::reach(Stage stage) {
  if (!thread_.joinable()) return false;
  const auto ask_for = [this](Stage wanted) {
    worker_->order([wanted](Worker::Orders& orders) { orders.stage = wanted; });
  };
  if (stage > Stage::writing_steps) ask_for(stage);
  // It is asked often, so that a hang is noticed soon after `patience_`.
  const std::chrono::milliseconds period = std::chrono::milliseconds(patience_) / 10;
  int64_t progress = processor_time_of(thread_);
  for (int idle_periods = 0; !wait_until([&] { return worker_->stage() >= stage; }, period);) {
    const int64_t before = std::exchange(progress, processor_time_of(thread_));
    idle_periods = progress == before ? idle_periods + 1 : 0;
    if (idle_periods < 10) continue;
    worker_->warn({Code::write_failed,
                   absl::StrCat("the disk has not answered for ", patience_.count(), " s, so ",
                                worker_->missing_steps(), "the run's files may be incomplete")});
    ask_for(Stage::ended);
    thread_.detach();
    return false;
  }
  if (stage == Stage::ended) thread_.join();
  return true;
}

void RunWriter::set_run(RunInfo run) {
  worker_->order([&](Worker::Orders& orders) { orders.run = std::move(run); });
}

bool RunWriter::wait_for_room() {
  constexpr std::chrono::milliseconds kPeriod(200);
  constexpr int64_t kLeastWork = std::chrono::nanoseconds(kPeriod).count() / 10;
  if (worker_->has_overflowed() || !thread_.joinable()) return false;
  for (int64_t progress = processor_time_of(thread_);
       !wait_until([&] { return !worker_->is_full(); }, kPeriod);) {
    const int64_t before = std::exchange(progress, processor_time_of(thread_));
    if (progress - before < kLeastWork) return false;
  }
  return true;
}

void RunWriter::add_step(StepRecord step) {
  if (worker_->stage() == Stage::ended) return;
  worker_->count_step();
  if (worker_->try_to_add(step) || (wait_for_room() && worker_->try_to_add(step))) return;
  worker_->order([](Worker::Orders& orders) { orders.has_overflowed = true; });
  worker_->warn({Code::write_failed, RunStore::kCannotKeepUp});
}

// However early a run is killed, its report covers about half of its steps.
bool RunWriter::wants_report(int64_t step) const {
  return std::has_single_bit(static_cast<uint64_t>(step)) || Clock::now() >= next_report_;
}

void RunWriter::set_report(std::function<Report()> build) {
  next_report_ = Clock::now() + kReportPeriod;
  worker_->order([&](Worker::Orders& orders) { std::swap(orders.report, build); });
}

void RunWriter::end_steps() {
  set_report(nullptr);  // The final one is about to follow.
  reach(Stage::steps_written);
}

void RunWriter::finish(Report report, std::function<std::vector<TracedStep>()> build_trace) {
  worker_->order([&](Worker::Orders& orders) {
    orders.run = report.run;
    orders.report = [report = std::move(report)] { return report; };
    orders.trace = std::move(build_trace);
    orders.stage = Stage::ended;
  });
  reach(Stage::ended);
}

std::vector<Notice> RunWriter::take_warnings() { return worker_->take_warnings(); }

}  // namespace flopwatch::detail
