// `flopwatch watch`. A `RunFollower` reads what is new into a `RunView`, which is then drawn on the
// screen, or told in plain lines.
#pragma once

#include <filesystem>
#include <iosfwd>

namespace flopwatch::detail {

/// Returns when `out` has failed or, unless that is a terminal, when the run in `folder` has
/// closed. It changes no mode of the terminal, so a signal may end it at any moment. Throws BadFile
/// at the start, for bad input.
void watch(const std::filesystem::path& folder, std::ostream& out);

}  // namespace flopwatch::detail
