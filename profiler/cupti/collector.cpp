#include "profiler/cupti/collector.h"

#include <utility>

namespace flopwatch::detail::cupti {
namespace {

constexpr std::chrono::milliseconds kFlushPeriod(250);
constexpr std::chrono::milliseconds kFlushPeriodWhileAwaited(5);

}  // namespace

Collector::Collector(Tracing& tracing) : tracing_(tracing), thread_([this] { run(); }) {}

Collector::~Collector() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void Collector::begin_step(HostStep& step) {
  const std::scoped_lock lock(mutex_);
  news_.newest_serial = step.serial;
  news_.newest_begin = step.begin = tracing_.now();
}

void Collector::end_step(HostStep step) {
  const std::scoped_lock lock(mutex_);
  news_.ended.push_back(std::move(step));
}

void Collector::note_events(std::optional<double> events_ms) {
  const std::scoped_lock lock(mutex_);
  news_.events_ms.push_back(events_ms);
}

void Collector::note_clock_jump() {
  const std::scoped_lock lock(mutex_);
  news_.clock_jumped = true;
}

std::optional<StepTimes> Collector::take(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait && results_.empty()) {
    news_.is_awaited = true;
    has_work_.notify_one();
    has_result_.wait(lock, [this] { return !results_.empty() || failure_; });
    news_.is_awaited = false;
  }
  if (results_.empty()) return std::nullopt;
  StepTimes times = std::move(results_.front());
  results_.pop_front();
  return times;
}

std::optional<std::string> Collector::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

News Collector::take_news() {
  news_.sent_at = tracing_.now();
  return std::exchange(news_, {.newest_serial = news_.newest_serial,
                               .newest_begin = news_.newest_begin,
                               .is_awaited = news_.is_awaited});
}

void Collector::run() {
  Assembler assembler;
  Flushed flushed;
  std::unique_lock lock(mutex_);
  while (!failure_) {
    if (!is_stopping_) {
      has_work_.wait_for(lock, news_.is_awaited ? kFlushPeriodWhileAwaited : kFlushPeriod);
    }
    if (is_stopping_) return;
    News news = take_news();
    lock.unlock();

    std::vector<StepTimes> results;
    std::optional<std::string> failure;
    try {
      flushed.oldest_unread_buffer = tracing_.flush(flushed.records);
      flushed.now = tracing_.now();
      assembler.advance(std::move(news), flushed, results);
    } catch (const Silent& error) {
      tracing_.leave_to_another_client();
      failure = error.what();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (failure) tracing_.stop();  // Or records would pile up until the next step.

    lock.lock();
    std::ranges::move(results, std::back_inserter(results_));
    failure_ = std::move(failure);
    has_result_.notify_one();
  }
}

}  // namespace flopwatch::detail::cupti
