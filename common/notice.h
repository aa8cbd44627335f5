// The codes of warnings, and a warning on its way to the user. A report keeps a code as text, since
// a newer version's file may have one that is unknown here.
#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>

namespace flopwatch::detail {

enum class Code : uint8_t {
#define WARNING(code, traits, help) code,
#include "common/warning_codes.inc"
#undef WARNING
};

enum CodeTraits : uint8_t {
  kPlain = 0,
  kFollowsFromPeak = 1,   ///< It is judged again when a reader is given another peak.
  kPasses = 2,            ///< It holds only early in a run, so `watch` does not show it.
  kKeepsLatestCause = 4,  ///< Its cause has figures that grow, so the report gives the last.
};

inline constexpr struct {
  const char* name;
  unsigned traits;
} kCodeTable[] = {
#define WARNING(code, traits, help) {#code, traits},
#include "common/warning_codes.inc"
#undef WARNING
};

constexpr const char* name_of(Code code) { return kCodeTable[static_cast<size_t>(code)].name; }

constexpr std::optional<Code> code_named(std::string_view name) {
  for (size_t i = 0; i < std::size(kCodeTable); ++i) {
    if (name == kCodeTable[i].name) return static_cast<Code>(i);
  }
  return std::nullopt;
}

/// A code that is unknown has no traits.
constexpr bool has_trait(std::optional<Code> code, CodeTraits trait) {
  return code && (kCodeTable[static_cast<size_t>(*code)].traits & trait) != 0;
}

/// A run warns once for each code and message. What may differ from step to step, such as an
/// error or a figure, therefore belongs in `cause`.
struct Notice {
  Code code;
  std::string message;
  std::string cause = {};

  std::string text() const { return cause.empty() ? message : message + ": " + cause; }
  bool repeats(const Notice& other) const { return code == other.code && message == other.message; }
};

}  // namespace flopwatch::detail
