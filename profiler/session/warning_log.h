#pragma once

#include <absl/functional/function_ref.h>

#include "common/notice.h"
#include "flopwatch/report.h"

namespace flopwatch::detail {

/// The warnings of a run. Each is raised once, and kept for the report without its
/// private text and without the folders of any absolute path.
class WarningLog {
 public:
  /// Does not raise a notice that repeats an earlier one, or whose code has had many.
  void add(const Notice& notice) noexcept;

  /// Runs `action`, whose exception becomes a warning.
  void guard(absl::FunctionRef<void()> action) noexcept;

  std::vector<Warning> all() const;

 private:
  std::vector<Notice> notices_;
};

}  // namespace flopwatch::detail
