#include "profiler/session/compile_watch.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "reports/text/text_table.h"

namespace flopwatch::detail {

void CompileWatch::Losses::add(int64_t step, double lost_ms) {
  constexpr int64_t kMaxListed = 12;
  if (++count <= kMaxListed) first_steps.push_back(step);
  ms += lost_ms;
}

std::string CompileWatch::Losses::describe() const {
  return absl::StrCat(count, " steps (", absl::StrJoin(first_steps, ", "),
                      count > std::ssize(first_steps) ? ", ..." : "", ") lost ", decimal(ms / 1000),
                      " s");
}

void CompileWatch::add(const EndedStep& step) {
  const bool is_steady = step.number > warmup_steps_;
  if (const auto ms = step.own.counts.compile_ms) {
    if (std::exchange(has_compiled_, true) && is_steady) recompiles_.add(step.number, *ms);
  } else if (const auto replay_ms = step.own.counts.replay_ms; replay_ms && is_steady) {
    replays_.add(step.number, *replay_ms);
  }
}

std::vector<Notice> CompileWatch::warnings() const {
  // A healthy run compiles again once or twice: for dynamic shapes, or to record a CUDA graph.
  constexpr int64_t kManyRecompiles = 3;
  constexpr int64_t kManyReplays = 5;
  std::vector<Notice> warnings;
  if (recompiles_.count >= kManyRecompiles) {
    warnings.push_back({Code::recompiling, "the run keeps recompiling",
                        absl::StrCat(recompiles_.describe(),
                                     " to the compiler; TORCH_LOGS=recompiles tells why")});
  }
  if (replays_.count >= kManyReplays) {
    warnings.push_back({Code::replaying, "compiled code keeps meeting new shapes",
                        absl::StrCat(replays_.describe(),
                                     " to replays, which count each shape once, between steps")});
  }
  return warnings;
}

}  // namespace flopwatch::detail
