#include "hooks/ownership/attributor.h"

namespace flopwatch::detail {

void Attributor::begin_step(SharedTree tree, const PeakCosts& costs, bool times_blocks) {
  books_.ledger.open(costs, {});
  books_.ledger.counts().has_block_times = times_blocks;
  set_tree(std::move(tree));
}

const std::shared_ptr<const std::vector<TailHabit>>& Attributor::tail_habits() {
  Habits& habits = books_.habits;
  if (!habits.for_markers)
    habits.for_markers = std::make_shared<const std::vector<TailHabit>>(habits.of_tails);
  return habits.for_markers;
}

void Attributor::read(uint64_t thread, Tape& tape) noexcept {
  ThreadReader& reader = books_.reader_of(thread);
  tape.read([&](const tape::Entry& entry) {
    try {
      reader.read(entry);
    } catch (const std::exception& error) {
      books_.ledger.warn({Code::internal_error, error.what()});
    }
  });
}

void Attributor::forget_old_nodes() {
  absl::erase_if(books_.readers,
                 [](const auto& entry) { return !entry.second->forget_old_nodes(); });
}

StepCounts Attributor::end_step() {
  for (const auto& [thread, reader] : books_.readers) reader->end_step();
  books_.ledger.counts().graphs = books_.graphs.take();
  const bool has_real_work = books_.ledger.has_work();
  books_.trials.release([&](ModuleId owner, Phase phase, const Arithmetic& work) {
    if (!has_real_work) books_.ledger.charge(owner, phase, work);
  });
  return books_.ledger.close();
}

}  // namespace flopwatch::detail
