#include "reports/text_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace flopwatch::detail {
namespace {

constexpr std::string_view kGap = "  ";

bool starts_character(unsigned char byte) { return (byte & 0xC0U) != 0x80U; }

size_t characters(std::string_view utf8) { return std::ranges::count_if(utf8, starts_character); }

// Where the character of this number starts.
size_t offset_of(std::string_view utf8, size_t character) {
  for (size_t offset = 0; offset < utf8.size(); ++offset) {
    if (starts_character(utf8[offset]) && character-- == 0) return offset;
  }
  return utf8.size();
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
  // U+0080 to U+009F are control codes too.
  for (size_t at = 0; (at = result.find('\xC2', at)) < result.size(); ++at) {
    if ((static_cast<unsigned char>(result[at + 1]) & 0xE0U) == 0x80U) result.replace(at, 2, "?");
  }
  return result;
}

std::string shortened(const std::string& text, size_t width) {
  const size_t length = characters(text);
  if (length <= width) return text;
  const size_t head = (width - 3) / 3;
  return text.substr(0, offset_of(text, head)) + "..." +
         text.substr(offset_of(text, length - (width - 3 - head)));
}

std::string wrapped(const std::string& text) {
  const std::string safe = printable(text);
  std::string lines;
  for (std::string_view rest = safe; !rest.empty();) {
    const std::string_view indent = lines.empty() ? "" : kGap;
    size_t end = offset_of(rest, kLineWidth - indent.size());
    if (const size_t space = rest.substr(0, end + 1).rfind(' ');
        end < rest.size() && space > 0 && space <= end)
      end = space;
    ((lines += indent) += rest.substr(0, end)) += '\n';
    rest.remove_prefix(std::min(rest.find_first_not_of(' ', end), rest.size()));
  }
  return lines;
}

std::vector<size_t> column_widths(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  return widths;
}

size_t table_width(const std::vector<size_t>& widths) {
  return std::reduce(widths.begin(), widths.end()) + (kGap.size() * (widths.size() - 1));
}

std::string aligned(const std::vector<Row>& rows, size_t left_columns, bool ends_in_text) {
  const std::vector<size_t> widths = column_widths(rows);
  const size_t total = table_width(widths);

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
