// The JSON form of the records. The CSV columns derive from it, so keys and their order live here.
#pragma once

#include <string>

#include "flopwatch/report.h"

namespace flopwatch::detail {

inline constexpr int kSchemaVersion = 1;

/// The lines of steps.jsonl, without a line break.
std::string header_line(const RunInfo& run);
std::string step_line(const StepRecord& step);

/// The summary's FLOPs in a report.json. Throws std::exception if it is none.
Figures read_summary_flops(std::istream& report);

std::string_view name_of(Status status);
std::string_view name_of(Execution execution);

}  // namespace flopwatch::detail
