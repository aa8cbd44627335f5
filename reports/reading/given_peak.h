// Shows stored figures as if their run had had another `peak_tflops`. Each rank's records are
// changed as they are read, so whatever is summed or judged from them follows.
#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// The MFU or HFU of one device that ran at `tflops`. Without work there is none.
std::optional<double> utilisation(std::optional<double> tflops, double peak_tflops);

void apply_peak(double peak_tflops, StepRecord& step);
/// For one rank's report. Its findings are left to the caller.
void apply_peak(double peak_tflops, Report& report);

}  // namespace flopwatch::detail
