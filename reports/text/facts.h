// What the text report and the page both say of a run.
#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// A label and its text, such as "Step time" and "4.2 ms over 10 steps".
using Fact = std::pair<std::string, std::string>;

/// Empty if the run has no times.
std::string wall_clock_headline(const Summary& summary);
std::vector<Fact> facts_of(const Report& report);

inline constexpr const char* kMeaningOfOwnTime =
    "A rank's own ms are its step and gap, without its wait for other ranks. Its rates are over "
    "its step ms, so the ranks that wait have the lower ones.";

/// "straggler" for one that is otherwise fine.
const char* state_of(const RankRecord& rank, const Job& job);

}  // namespace flopwatch::detail
