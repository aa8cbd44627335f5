// How a figure is shown when FLOPs may be missing from it.
#pragma once

#include <string>

#include "reports/figures.h"

namespace flopwatch::detail {

inline constexpr const char* kAtLeast = "≥";

/// Marks `text`, a count of FLOPs or a rate of them, as a lower bound if `record` is incomplete.
/// An unknown figure stays "-".
std::string bounded(const auto& record, const std::string& text) {
  return is_incomplete(record) && text != "-" ? kAtLeast + text : text;
}

}  // namespace flopwatch::detail
