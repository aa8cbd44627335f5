#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

/// What the profiler knows of a run, and its report does not say.
struct Seen {
  bool has_frozen_weights_in_backward = false;  ///< In a model that has one.
  bool has_found_its_models = false;  ///< Nobody attached them, so nobody expects them to run.
  bool has_masked_attention = false;  ///< The option `causal` has had a flag or a mask to go by.
  bool has_disabled_flash = false;    ///< Unfused attention ran while that kernel was switched off.
};

/// What a reader must know to take a report's figures rightly.
std::vector<Warning> figure_warnings(const Report& report, const Seen& seen);

}  // namespace flopwatch::detail
