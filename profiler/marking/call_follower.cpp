#include "profiler/marking/call_follower.h"

#include <c10/core/AutogradState.h>

#include "hooks/face.h"

namespace flopwatch::detail {
namespace {

// A custom Function, such as a reentrant checkpoint, turns off both kinds of gradients and still
// has a backward. `no_grad` leaves the forward kind on.
bool lacks_gradients() {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return state.get_inference_mode() || (!state.get_grad_mode() && state.get_fw_grad_mode());
}

}  // namespace

bool CallFollower::note_call(const void* key) {
  const std::optional<ModuleId> module = session_->find(key);
  if (!module || current_position().pass != kNoPass) return false;
  const ModuleId model = session_->tree().root_of(*module);
  const bool is_other_model = std::exchange(model_, model) != model;
  const bool in_doubt = lacks_gradients();
  const bool is_other_mode = std::exchange(lacks_gradients_, in_doubt) != in_doubt;
  const bool is_in_step = session_->is_in_step();

  if (is_training() && !in_doubt) {
    if (!is_in_step) session_->begin_step();
    if (is_in_step && is_other_mode) session_->cut(Role::step);
    return true;
  }
  if (is_in_step && !is_other_model && !is_other_mode && !entries_.contains(*module)) return true;
  entries_.insert(*module);
  if (!is_training()) {
    session_->end_step(/*failed=*/false);
    session_->begin_step();
  } else if (is_in_step) {
    session_->cut(Role::doubt, *module);
  } else {
    session_->begin_step(Role::doubt, *module);
  }
  return true;
}

void CallFollower::note_result(const void* key, bool failed) {
  if (!is_training() && session_->find(key) == model_) session_->end_step(failed);
}

void CallFollower::note_training() {
  if (!is_training() || current_position().pass != kNoPass) return;
  if (session_->is_in_step() && std::exchange(lacks_gradients_, false)) session_->cut(Role::step);
}

void CallFollower::finish(bool failed) {
  if (failed) {
    session_->end_step(failed);
  } else if (is_training()) {
    session_->drop_step();
  } else {
    session_->end_step_untimed();
  }
}

}  // namespace flopwatch::detail
