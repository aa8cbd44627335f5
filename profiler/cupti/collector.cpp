#include "profiler/cupti/collector.h"

#include <utility>

#include "profiler/cupti/launch_cost.h"
#include "profiler/support/threads.h"

namespace flopwatch::detail::cupti {
namespace {

constexpr std::chrono::milliseconds kFlushPeriod(250);
constexpr std::chrono::milliseconds kFlushPeriodWhileAwaited(5);

}  // namespace

Collector::Collector(Tracing& tracing)
    : tracing_(tracing), thread_(start_thread([this] { run(); })) {}

Collector::~Collector() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void Collector::begin_step(HostStep& step) {
  const Lock lock(mutex_);
  news_.newest_serial = step.serial;
  news_.newest_begin = step.begin = tracing_.now();
}

void Collector::end_step(HostStep step) {
  const Lock lock(mutex_);
  news_.ended.push_back(std::move(step));
}

void Collector::note_events(std::optional<double> events_ms) {
  const Lock lock(mutex_);
  news_.events_ms.push_back(events_ms);
}

void Collector::note_clock_jump() {
  const Lock lock(mutex_);
  news_.clock_jumped = true;
}

std::optional<StepTimes> Collector::take(bool is_awaited) {
  const Lock lock(mutex_);
  const bool was_awaited = std::exchange(news_.is_awaited, is_awaited && results_.empty());
  if (news_.is_awaited && !was_awaited) has_work_.notify_one();
  if (results_.empty()) return std::nullopt;
  StepTimes times = std::move(results_.front());
  results_.pop_front();
  return times;
}

std::optional<std::string> Collector::failure() const {
  const Lock lock(mutex_);
  return failure_;
}

// Nothing once it is time to stop.
std::optional<News> Collector::wait_for_news() {
  const Lock lock(mutex_);
  if (!is_stopping_ && !failure_)
    has_work_.wait_for(mutex_, news_.is_awaited ? kFlushPeriodWhileAwaited : kFlushPeriod);
  if (is_stopping_ || failure_) return std::nullopt;
  news_.sent_at = tracing_.now();
  return std::exchange(news_, {.newest_serial = news_.newest_serial,
                               .newest_begin = news_.newest_begin,
                               .is_awaited = news_.is_awaited});
}

void Collector::run() {
  Assembler assembler;
  LaunchCost launch_cost;
  Flushed flushed;
  while (std::optional<News> news = wait_for_news()) {
    std::vector<StepTimes> results;
    std::optional<std::string> failure;
    try {
      flushed.last_buffer = tracing_.last_buffer();
      flushed.oldest_unread_buffer = tracing_.flush(flushed.records);
      flushed.now = tracing_.now();
      assembler.advance(*std::move(news), flushed, results);
      launch_cost.add(flushed.records.calls);
    } catch (const Silent& error) {
      tracing_.leave_to_another_client();
      failure = error.what();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (failure) tracing_.stop();  // Or records would pile up until the next step.

    const Lock lock(mutex_);
    std::ranges::move(results, std::back_inserter(results_));
    failure_ = std::move(failure);
  }
}

}  // namespace flopwatch::detail::cupti
