#pragma once

#include "profiler/steps/ended_step.h"

namespace flopwatch::detail {

/// Follows what compiling, and replaying compiled graphs, cost a run.
class CompileWatch {
 public:
  explicit CompileWatch(int64_t warmup_steps) : warmup_steps_(warmup_steps) {}

  void add(const EndedStep& step);

  /// With the figures so far.
  std::vector<Notice> warnings() const;

 private:
  /// Steps that have lost time.
  struct Losses {
    void add(int64_t step, double lost_ms);
    std::string describe() const;

    int64_t count = 0;
    std::vector<int64_t> first_steps;
    double ms = 0;
  };

  const int64_t warmup_steps_;
  bool has_compiled_ = false;
  Losses recompiles_;
  Losses replays_;
};

}  // namespace flopwatch::detail
