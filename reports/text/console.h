// A report and a step as text. Their `operator<<` is in flopwatch/report.h.
#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// Whether `out` is stdout or stderr, and that is a terminal which obeys control codes.
bool takes_control_codes(const std::ostream& out);
bool takes_colour(const std::ostream& out);
std::string highlighted(const std::string& text);

std::string notes_and_findings(const Report& report, bool in_colour);

}  // namespace flopwatch::detail
