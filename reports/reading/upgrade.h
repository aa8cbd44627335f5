// All that is known of older files. Nothing that comes after the reading asks for a file's age.
#pragma once

#include <simdjson.h>

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// Each is given a record and the object that it was read from, and fills in what that lacks.
void upgrade(simdjson::dom::object stored, Report& report);
void upgrade(simdjson::dom::object stored, StepRecord& step);

}  // namespace flopwatch::detail
