// NVTX ranges in the domain "flopwatch": the step, and in it the phase, the model and the block.
// Ranges nest per thread, so those of a GPU's backward lie on autograd's thread, without the step.
#pragma once

#include <optional>

#include "hooks/face.h"

namespace flopwatch::detail::nvtx {

/// False if NVTX's headers were not found at build time. The functions below then do nothing.
bool is_built();

/// Evaluation has no number.
void begin_step(std::optional<int64_t> number);
void begin_segment(const ModuleTree& tree, const Segment& segment);
void end_step();

}  // namespace flopwatch::detail::nvtx
