#pragma once

#include "hooks/ownership/graph_log.h"
#include "hooks/ownership/ledger.h"

namespace flopwatch::detail {

/// Charges one replay of a CUDA graph, which `caller` has launched in `phase`. The modules in the
/// graph get their FLOPs and calls, and the caller keeps the time.
void charge_capture(const tape::Replayed& replay, ModuleId caller, Phase phase, Ledger& ledger,
                    GraphLog& graphs);

}  // namespace flopwatch::detail
