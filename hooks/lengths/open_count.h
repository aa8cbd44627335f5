// Counts that depend on lengths. Those on a device are copied without waiting, and the count is
// finished before its step is published.
#pragma once

#include "hooks/lengths/reading.h"
#include "hooks/ownership/ledger.h"
#include "hooks/recording.h"
#include "hooks/rules/rule.h"

namespace flopwatch::detail {

/// The factor by which the FLOPs of some arithmetic are still to be multiplied.
struct OpenCount {
  Evaluate evaluate = nullptr;
  /// In a replay there are none: the count is left to each real run of the graph.
  std::vector<std::shared_ptr<const Reading>> readings = {};
  uint64_t sizes = 0;  ///< A hash, by which a run finds its own call.
  // What a run can do without having seen the op.
  bool is_harmless = false;
  std::optional<int64_t> by_shapes = std::nullopt;
  std::optional<size_t> mask_of_graph = std::nullopt;
};

/// Multiplies `work` by the formula's result, or leaves that open. Throws if it cannot be known.
void apply_factor(const Formula& factor, const Settings& settings, Arithmetic& work,
                  uint64_t sizes = 0);

/// What `counted` has more than `kept`, as a product.
Product difference_of(const Product& counted, const Product& kept);

/// Whether all that the step waits for has come, or never will. It does not wait.
bool have_lengths_arrived(const StepCounts& counts) noexcept;
/// Charges the open counts in `ledger`. One that cannot be finished is listed as uncounted.
void settle_open_counts(Ledger& ledger);

}  // namespace flopwatch::detail
