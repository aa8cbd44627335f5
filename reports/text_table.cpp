#include "reports/text_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace flopwatch::detail {
namespace {

size_t characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

}  // namespace

std::string decimal(std::optional<double> value) {
  if (!value) return "-";
  if (*value == 0 || !std::isfinite(*value)) return absl::StrFormat("%g", *value);
  constexpr double kRoundsUp = 0.9995;  // To the next power of ten.
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(*value) / kRoundsUp)));
  return absl::StrFormat("%.*f", std::clamp(2 - magnitude, 0, 6), *value);
}

std::string percent(std::optional<double> share) {
  return share ? absl::StrFormat("%.1f%%", *share * 100) : "-";
}

std::string metric(int64_t value) {
  if (value < 1000) return std::to_string(value);
  auto scaled = static_cast<double>(value) / 1000;
  size_t prefix = 0;
  while (scaled >= 999.5) {
    scaled /= 1000;
    ++prefix;
  }
  return decimal(scaled) + " " + std::string_view("kMGTPE").at(prefix);
}

std::string grouped(int64_t value) {
  std::string digits = std::to_string(value);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, absl::ascii_iscntrl, '?');
  return result;
}

std::string aligned(const std::vector<Row>& rows, size_t left_columns, bool ends_in_text) {
  constexpr std::string_view kGap = "  ";
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  const size_t total =
      std::reduce(widths.begin(), widths.end()) + (kGap.size() * (widths.size() - 1));

  std::string text;
  for (const Row& row : rows) {
    std::string line(row.empty() ? total : 0, '-');
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - characters(row[i]), ' ');
      const bool is_left = i < left_columns || (ends_in_text && i + 1 == row.size());
      line += is_left ? row[i] + padding : padding + row[i];
      line += kGap;
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += printable(line) + "\n";
  }
  return text;
}

}  // namespace flopwatch::detail
