#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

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

  /// The next step's result, if it is ready. With `wait` its events must have been read, and the
  /// answer is nothing only after a failure.
  std::optional<StepTimes> take(bool wait);
  /// Why no more results will come, if so.
  std::optional<std::string> failure() const;

 private:
  void run();
  News take_news();

  Tracing& tracing_;

  mutable std::mutex mutex_;  // Never held during a call of CUPTI.
  std::condition_variable has_work_;
  std::condition_variable has_result_;
  News news_;
  std::deque<StepTimes> results_;
  std::optional<std::string> failure_;
  bool is_stopping_ = false;

  std::thread thread_;
};

}  // namespace flopwatch::detail::cupti
