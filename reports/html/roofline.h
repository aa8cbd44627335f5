#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// The products' TFLOPS over their FLOPs per byte, as SVG, under the roofs that are known. Empty if
/// no product has both figures.
std::string roofline_chart(const Report& report);

}  // namespace flopwatch::detail
