#pragma once

#include <string>

#include "hooks/face.h"

namespace flopwatch::detail {

/// A kernel of a step that is no collective, or a fill or copy on the device that a counted op has
/// made. Times are in nanoseconds on CUPTI's clock.
struct TracedKernel {
  int64_t launched_at;
  int64_t start;
  int64_t end;
  const std::string* name;  ///< Of a kernel. It lasts as long as the process.
  ModuleId owner;           ///< Of the segment that launched it.
  uint16_t device;
  bool is_extra;  ///< That segment is of recompute or the optimizer.
  bool is_in_counted_call;
  bool is_named_like_product;
  bool is_from_graph;
};

}  // namespace flopwatch::detail
