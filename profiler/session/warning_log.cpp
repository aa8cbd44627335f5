#include "profiler/session/warning_log.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <iostream>

#include "hooks/face.h"
#include "reports/text/paths.h"
#include "reports/text/text_table.h"

namespace flopwatch::detail {
namespace {

std::string public_part_of(std::string_view text) {
  return without_folders(text.substr(0, text.find(kPrivateFromHere)));
}

}  // namespace

void WarningLog::add(const Notice& notice) noexcept {
  constexpr std::ptrdiff_t kMaxPerCode = 8;
  // Messages that differ only in what the report leaves out count as one.
  const Notice kept{notice.code, public_part_of(notice.message), notice.cause};
  for (Notice& known : notices_) {
    if (!kept.repeats(known)) continue;
    if (has_trait(kept.code, kKeepsLatestCause)) known = kept;
    return;
  }
  if (std::ranges::count(notices_, kept.code, &Notice::code) >= kMaxPerCode) return;
  notices_.push_back(kept);
  std::string text = notice.text();
  std::erase(text, kPrivateFromHere);
  const std::string line = "flopwatch: " + printable(text);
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
    add({Code::internal_error, internal_error_message()});
  }
}

std::vector<Warning> WarningLog::all() const {
  std::vector<Warning> warnings;
  warnings.reserve(notices_.size());
  for (const Notice& notice : notices_)
    warnings.push_back({name_of(notice.code), public_part_of(notice.text())});
  return warnings;
}

}  // namespace flopwatch::detail
