#include "profiler/session/warning_log.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <iostream>

#include "hooks/dispatch/counted_call.h"
#include "hooks/quoted_error.h"
#include "reports/text/paths.h"
#include "reports/text/text_table.h"

namespace flopwatch::detail {

void WarningLog::add(const std::string& code, const std::string& message) noexcept {
  constexpr std::ptrdiff_t kMaxPerCode = 8;
  const size_t mark = std::min(message.find(kPrivateFromHere), message.size());
  const std::string kept = without_folders(std::string_view(message).substr(0, mark));
  // What follows the first ": " gives a cause, and may differ from step to step.
  const auto subject = [](std::string_view text) { return text.substr(0, text.find(": ")); };
  const auto is_same = [&](const Warning& known) {
    return known.code == code && subject(known.message) == subject(kept);
  };
  if (std::ranges::any_of(warnings_, is_same) ||
      std::ranges::count(warnings_, code, &Warning::code) >= kMaxPerCode) {
    return;
  }
  warnings_.push_back({code, kept});
  const std::string line = "flopwatch: " + printable(std::string(message).erase(mark, 1));
  try {
    TORCH_WARN(line);
  } catch (...) {
    // The user's warning handler has thrown, which must not end a step.
    std::cerr << line << '\n';
  }
}

void WarningLog::guard(absl::FunctionRef<void()> action) noexcept {
  try {
    action();
  } catch (const Interrupted&) {
    return;  // The script is about to hear of it.
  } catch (...) {
    add("internal_error", internal_error_message());
  }
}

void WarningLog::update(const Warning& warning) {
  add(warning.code, warning.message);
  std::ranges::find(warnings_, warning.code, &Warning::code)->message = warning.message;
}

}  // namespace flopwatch::detail
