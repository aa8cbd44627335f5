// The CSV files, derived from the JSON ones: the same keys, nested ones joined by dots.
#pragma once

#include <iosfwd>

namespace flopwatch::detail {

/// A row per step of steps.jsonl, without its blocks. Reads `steps` twice, a line at a time.
void write_steps_csv(std::istream& steps, std::ostream& out);
/// A row per module of report.json.
void write_modules_csv(std::istream& report, std::ostream& out);

}  // namespace flopwatch::detail
