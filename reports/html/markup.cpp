#include "reports/html/markup.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

namespace flopwatch::detail {

std::string escaped(std::string_view text) {
  return absl::StrReplaceAll(
      printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string text_td(std::string_view text) { return "<td>" + escaped(text) + "</td>"; }

std::string number_td(std::optional<double> value, const std::string& text) {
  return absl::StrFormat(R"(<td data-value="%.9g">%s</td>)", value.value_or(-1), text);
}
std::string number_td(std::optional<double> value) { return number_td(value, decimal(value)); }

std::string section(const char* title, const std::string& content) {
  return content.empty() ? "" : absl::StrCat("<h2>", title, "</h2>\n", content);
}

std::string sortable(const char* id, const Row& headings, const std::string& rows) {
  if (rows.empty()) return "";
  std::string html =
      absl::StrCat(R"(<div class="scroll"><table class="sortable" id=")", id, "\"><thead><tr>");
  for (const std::string& heading : headings)
    absl::StrAppend(&html, "<th><button>", heading, "</button></th>");
  return absl::StrCat(html, "</tr></thead><tbody>\n", rows, "</tbody></table></div>\n");
}

std::string axis_text(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         text);
}

}  // namespace flopwatch::detail
