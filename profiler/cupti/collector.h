#pragma once

#include <thread>

#include "common/mutex.h"
#include "profiler/cupti/assembler.h"
#include "profiler/cupti/tracing.h"

namespace flopwatch::detail::cupti {

/// Flushes and reads CUPTI's records on a thread of its own. The methods are for the step's thread.
class Collector {
 public:
  /// `tracing` must outlive it.
  explicit Collector(Tracing& tracing);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  ~Collector();

  /// Sets the step's `begin`.
  void begin_step(HostStep& step);
  void end_step(HostStep step);
  /// The events of the oldest step not yet reported here have been read.
  void note_events(std::optional<double> events_ms);
  void note_clock_jump();

  /// The next step's result, if it is ready. If it `is_awaited`, flushes come faster until it is.
  std::optional<StepTimes> take(bool is_awaited);
  /// Why no more results will come, if so.
  std::optional<std::string> failure() const;

 private:
  void run();
  std::optional<News> wait_for_news();

  Tracing& tracing_;

  mutable Mutex mutex_;  // Never held during a call of CUPTI.
  Condition has_work_;
  News news_ ABSL_GUARDED_BY(mutex_);
  std::deque<StepTimes> results_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> failure_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace flopwatch::detail::cupti
