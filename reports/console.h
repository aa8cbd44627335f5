// The parts of the text report that other formats use too. `operator<<` is in flopwatch/report.h.
#pragma once

#include "flopwatch/report.h"
#include "reports/text_table.h"

namespace flopwatch::detail {

/// A label and its text, such as "Step time" and "4.2 ms over 10 steps".
using Fact = std::pair<std::string, std::string>;
std::vector<Fact> facts_of(const Report& report);

std::string notes_and_findings(const Report& report, bool in_colour);

/// "straggler" for one that is otherwise fine.
const char* state_of(const RankRecord& rank, const Job& job);

}  // namespace flopwatch::detail
