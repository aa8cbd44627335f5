#include "profiler/session/prologue.h"

#include "profiler/output/run_setup.h"
#include "profiler/steps/stretch.h"

namespace flopwatch::detail {

Prologue::Prologue(const Options& options)
    : settings_{.masking = masking_of(options),
                .skip_meta = true,
                .is_detailed = false,
                .is_between_steps = true} {
  if (is_disabled()) return;
  intercept_new_ops();
  recording_ = std::make_shared<Recording>(Patterns{}, /*time_all=*/false);
  open_step(recording_, {timer_, costs_, settings_, nullptr, /*gives_way=*/true});
}

// A forked child may have inherited a lock that is held.
void Prologue::drop() {
  if (recording_ && forks() == forks_at_start_) close_step(*std::exchange(recording_, nullptr));
}

double Prologue::end() {
  const std::shared_ptr<Recording> recording = std::move(recording_);
  if (!recording || forks() != forks_at_start_) return 0;
  close_step(*recording);
  Ledger ledger;
  ledger.open(costs_, recording->read_step());
  add_graph_counts(ledger, settings_, /*may_replay=*/true);
  return static_cast<double>(flops_in(ledger.close()));
}

}  // namespace flopwatch::detail
