#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

namespace flopwatch::detail {

/// Cuts the lines of a steps.jsonl into the values that steps.csv has, and leaves them as text.
///
/// Most lines of a run differ only in their values. So it remembers what lies between the values of
/// the last few sorts of line, and only has to compare that: `{"a":1,"b":{"c":2}}` has the names
/// "a" and "b.c", and the texts `{"a":`, `,"b":{"c":` and `}}`.
class LineSplitter {
 public:
  struct Layout {
    std::vector<std::string> texts;              ///< Before each value, and after the last.
    std::vector<std::string> names;              ///< Of each value. Empty if it gets no column.
    std::vector<std::optional<size_t>> columns;  ///< For the caller to fill.
  };

  /// Both results are valid until the next call. It throws std::exception for a line that ends
  /// early, and must not be called again then.
  Layout& split(std::string_view line);
  const std::vector<std::string_view>& values() const { return values_; }

 private:
  bool fits(const Layout& layout, std::string_view line);
  size_t learn(std::string_view line, size_t at, const std::string& prefix, size_t depth);
  size_t end_of_last_value(std::string_view line) const;

  std::list<Layout> layouts_;  ///< The latest first.
  std::vector<std::string_view> values_;
};

}  // namespace flopwatch::detail
