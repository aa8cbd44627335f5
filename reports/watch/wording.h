// What the screen and the plain lines both say of a run. None of it is `printable` yet.
#pragma once

#include "reports/watch/run_view.h"

namespace flopwatch::detail {

/// As in "45 s" and "12 min".
std::string duration_text(double seconds);

/// Since any rank has written.
double silence_of(const RunView& view);

/// As in "runs/dit: 8 ranks on NVIDIA H100", or that no run is there yet.
std::string title_of(const RunView& view, const std::string& folder);
/// That the run has closed, and where to find all of it.
std::string farewell_of(const RunView& view, const std::string& folder);

/// Ranks that have stopped or failed, are missing or lag, and files that cannot be read.
std::vector<Remark> alerts_of(const RunView& view);
/// The means of the recent steps: their time, their rates, and how the time splits.
std::vector<std::string> recent_figures(const RunView& view);
/// Those of the recent steps first.
std::vector<Remark> finding_remarks(const RunView& view);
std::vector<Remark> note_remarks(const RunView& view);

/// As in "12" and "1 (warmup)".
std::string number_and_status(const StepRecord& step);

}  // namespace flopwatch::detail
