#pragma once

#include "hooks/ownership/ledger.h"
#include "hooks/recording.h"

namespace flopwatch::detail {

/// Adds the work of a step's graphs to its counts in `ledger`, after the step has been closed and
/// timed. Graphs that are new are replayed now, unless `may_replay` is false.
void add_graph_counts(Ledger& ledger, const Settings& settings, bool may_replay);

}  // namespace flopwatch::detail
