// The pieces that the page's sections are made of.
#pragma once

#include "reports/text/text_table.h"

namespace flopwatch::detail {

/// All that comes from a run goes through this.
std::string escaped(std::string_view text);

std::string text_td(std::string_view text);
/// A cell that shows `text` and is sorted by `value`.
std::string number_td(std::optional<double> value, const std::string& text);
std::string number_td(std::optional<double> value);

/// These two are empty if there is nothing to put in them.
std::string section(const char* title, const std::string& content);
std::string sortable(const char* id, const Row& headings, const std::string& rows);

/// A label in a chart. `text` must be escaped.
std::string axis_text(double x, double y, const char* anchor, const std::string& text);

}  // namespace flopwatch::detail
