// A call that is counted by a rule after it has returned: an op's, a Python function's, or the
// launch of a Triton kernel.
#pragma once

#include "hooks/dispatch/counted_call.h"

namespace flopwatch::detail {

/// While one exists, the products on its thread are hidden. Without `finish`, nothing is recorded.
class [[nodiscard]] RuledCall {
 public:
  /// The call must be countable, and `op` must last as long as the process.
  RuledCall(const char* op, Values inputs);

  Values inputs() const { return inputs_; }
  /// If `count` throws, the call is listed as uncounted, with a warning.
  void finish(absl::FunctionRef<Product()> count, Values outputs) noexcept;

 private:
  recorder::RunningProduct begin();

  const char* const op_;
  const c10::SmallVector<c10::IValue, 8> inputs_;
  recorder::RunningProduct running_ = begin();
  const HideProducts inside_;  // Also whatever the rule runs.
};

/// `run` may consume `inputs`, and returns the op's outputs.
void run_counted(const char* op, const CustomRule& rule, Values inputs,
                 absl::FunctionRef<Values()> run);

/// Runs an op that has no rule of ours. If nothing is counted inside it, `last_resort` counts it,
/// and if that is null the op is listed as uncounted, unless its name `is_harmless`.
void run_watched(const char* op, bool is_harmless, const CustomRule* last_resort, Values inputs,
                 absl::FunctionRef<Values()> run);

}  // namespace flopwatch::detail
