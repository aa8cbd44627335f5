// Lays a run out for a terminal.
#pragma once

#include "reports/watch/run_view.h"

namespace flopwatch::detail {

struct Screen {
  size_t columns = 80;
  size_t rows = 24;
  bool in_colour = false;
};

/// Printable lines that fit the screen, with one row left for the cursor. Where room is short,
/// the least important lines and columns are left out.
std::vector<std::string> screen_lines(const RunView& view, const std::string& folder,
                                      const Screen& screen);

}  // namespace flopwatch::detail
