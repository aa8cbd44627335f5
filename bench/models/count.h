#pragma once

#include <string_view>

#include "flopwatch/report.h"

namespace flopwatch::models {

/// Runs one forward and backward of a reference model on meta tensors, with a batch of one.
Report count(std::string_view name);

}  // namespace flopwatch::models
