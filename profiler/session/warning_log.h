#pragma once

#include <absl/functional/function_ref.h>

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// The warnings of a run. Each is raised once, and kept for the report without its
/// private text and without the folders of any absolute path.
class WarningLog {
 public:
  /// Does nothing for a subject that it knows, or if the code has had many.
  void add(const std::string& code, const std::string& message) noexcept;

  /// For a code that has one warning, whose figures change.
  void update(const Warning& warning);

  /// Runs `action`, whose exception becomes a warning.
  void guard(absl::FunctionRef<void()> action) noexcept;

  const std::vector<Warning>& all() const { return warnings_; }

 private:
  std::vector<Warning> warnings_;
};

}  // namespace flopwatch::detail
