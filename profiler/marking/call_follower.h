#pragma once

#include <absl/container/flat_hash_set.h>

#include "profiler/session/session.h"

namespace flopwatch::detail {

/// Makes steps of the calls of a script that marks none.
///
/// In training, a step runs from the first call of a model until the optimizers have stepped, and
/// each call without gradients is a stretch in doubt. In inference, each call is a step.
class CallFollower {
 public:
  /// The session's mode says which of the two it is.
  explicit CallFollower(std::shared_ptr<Session> session) : session_(std::move(session)) {}

  /// Before a call that no attached module makes. A function may call a model piece by piece, and
  /// those are one call until a piece comes that has begun one before. Returns false if the call is
  /// none of the script's own, as a recompute is not.
  bool note_call(const void* key);
  /// After the call of a whole model, unless a backward pass may follow.
  void note_result(const void* key, bool failed);
  /// Before a backward pass or an optimizer, whose work is the step's whatever the last call was.
  void note_training();
  /// The script has ended, by an error or not.
  void finish(bool failed);

 private:
  bool is_training() const { return session_->mode() == Session::Mode::follow_training; }

  const std::shared_ptr<Session> session_;
  absl::flat_hash_set<ModuleId> entries_;
  ModuleId model_ = kOutside;  ///< Of the last call.
  bool lacks_gradients_ = false;
};

}  // namespace flopwatch::detail
