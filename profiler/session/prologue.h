#pragma once

#include "flopwatch/options.h"
#include "hooks/face.h"

namespace flopwatch::detail {

/// Counts a script's products until its first model is called, when its run can begin.
class Prologue {
 public:
  explicit Prologue(const Options& options);
  Prologue(const Prologue&) = delete;
  Prologue& operator=(const Prologue&) = delete;
  ~Prologue() { drop(); }

  /// Returns its FLOPs, the first time.
  double end();
  /// Ends it without counting.
  void drop();

 private:
  const uint64_t forks_at_start_ = forks();
  const Settings settings_;
  const PeakCosts costs_;
  NoTimer timer_;
  std::shared_ptr<Recording> recording_;
};

}  // namespace flopwatch::detail
