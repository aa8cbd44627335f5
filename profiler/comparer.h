#pragma once

#include "flopwatch/compare.h"
#include "profiler/session.h"

namespace flopwatch::detail {

/// Thrown by a step, it ends the comparison, and is no failure of the variant.
struct Interrupted : std::exception {};

struct Contender {
  std::string name;
  std::function<std::vector<at::Tensor>()> step;
};

/// flopwatch::compare, for both front ends. The session has the options that are the profiler's.
Comparison compare_in(Session& session, const std::vector<Contender>& contenders,
                      const CompareOptions& options);

}  // namespace flopwatch::detail
