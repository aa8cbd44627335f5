// The one place where figures are added up: for a live run, for ranks, for a run that is rebuilt
// from its lines, and for rows that a table folds together.
//
// A new figure is a term here, a line in `combine`, and a line each where a record is read and set.
#pragma once

#include "reports/fields.h"
#include "reports/sums/device_sums.h"
#include "reports/sums/terms.h"

namespace flopwatch::detail {

/// In rising order of doubt.
enum class FlopsSource : uint8_t { observed, replayed, incomplete };

struct PeakMemory {
  int64_t bytes = -1;  ///< Negative if it is not known.
  bool is_exact = false;

  auto operator<=>(const PeakMemory&) const = default;
};

/// The means of `loop_ms`. Of several ranks, the one that the others wait for counts.
struct LoopSplit {
  std::array<Mean, kLoopKeys.size()> ms = {};
  double own_ms = -1;  ///< Of one rank in one step.

  static LoopSplit of(const LoopTimes& loop);
  void add(const LoopSplit& step);
  void join(const LoopSplit& rank) {
    if (rank.own_ms > own_ms) *this = rank;
  }
  /// With `other`, they add up to `period_ms`.
  LoopTimes within(double period_ms) const;
};

/// The work and time of a whole step or of one module, over any number of steps and ranks. It holds
/// no pointer, so it can be sent as bytes.
struct Sums {
  static Sums of(const StepRecord& step);
  /// `module` holds means over so many `steps`.
  static Sums of(const ModuleRecord& module, int64_t steps = 1);

  /// Adds later steps.
  void add(const Sums& step);
  /// Adds another rank's share of one step, or of one module in the same steps.
  void join(const Sums& rank);

  Length<int64_t> steps;
  Count forward, backward, recompute, optimizer;
  Total<absl::int128> matmul, convolution, attention, elementwise;
  Mean calls;
  Highest<FlopsSource> source;
  Highest<bool> has_elementwise;
  Highest<bool> hides_recompute;  ///< A compiler has chosen what to recompute.
  Highest<bool> hides_time;       ///< It ran inside a graph that is timed as a whole.

  // These are over the steps whose time is known.
  Length<int64_t> timed_steps;
  Mean forward_ms, backward_ms, recompute_ms, busy_ms;
  Mean product_ms;          ///< Of a module. NaN if some of its products have no time.
  Spread module_ms;         ///< A module's rates are over this, which is the sum of its phases.
  Length<double> time_ms;   ///< A step's rates are over this.
  Total<double> device_ms;  ///< Either of those, once for each rank.
  /// How long the products would take at the device's peak. NaN if some product has no known peak.
  Total<double> model_ms_at_peak, hardware_ms_at_peak;

  // Only steps have the rest.
  Total<int64_t> timed_ranks;
  /// A rank that has waited for data keeps the others waiting inside their step. Adding the longest
  /// gap to the slowest step would count that wait twice.
  Least gap_ms, gap_other_ms;
  Length<double> compile_ms;
  Mean idle_ms, communication_ms, exposed_communication_ms;
  Count tokens, samples;
  Highest<bool> has_tokens, has_samples, has_record_counts;
  Total<absl::int128> missing_records, late_records;
  Highest<PeakMemory> peak_memory;
  Total<absl::int128> eval_flops;
  LoopSplit loop;
  DeviceSums split;
};

/// Counts and times are means per step. A rate is total work over total time.
Figures figures_of(const Sums& sums);

/// Each sets all that follows from `sums`, and leaves names and numbers as they are.
void set_figures(ModuleRecord& module, const Sums& sums);
void set_figures(StepRecord& step, const Sums& sums);
void set_figures(Summary& summary, const Sums& sums);

/// The value of `flops_source`.
const char* name_of(FlopsSource source);

}  // namespace flopwatch::detail
