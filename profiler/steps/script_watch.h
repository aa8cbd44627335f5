#pragma once

#include "hooks/face.h"

namespace flopwatch::detail {

/// Follows the attached TorchScript modules: which of them hide products, and in which steps their
/// executors profile or optimise.
class ScriptWatch {
 public:
  /// `script` lies in no other.
  void watch(ModuleId id, const WeakScript& script);
  /// Before a step.
  void prepare();
  /// Sets `has_tuned_script` if that is so.
  void note_tuning(StepCounts& counts);
  /// Whether such a module has run cannot be seen, so any step is incomplete while it lives.
  void flag_hidden_products(StepCounts& counts) const;

 private:
  /// A method gets an executor in its first call, and another in its first under autocast.
  struct Progress {
    int executors = 0;
    int optimised_graphs = 0;
  };
  struct Script {
    ModuleId id;
    WeakScript object;
    NodeKinds hidden = {};
    std::optional<Progress> progress = std::nullopt;
    size_t profiling_steps_left = 0;
    int quiet_steps = 0;
  };

  static Progress progress_of(Script& script);

  std::vector<Script> scripts_;
};

}  // namespace flopwatch::detail
