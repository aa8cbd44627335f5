#include "hooks/attribution/attributor.h"

namespace flopwatch::detail {

void Attributor::begin_step(SharedTree tree, const PeakCosts& costs) {
  books_.ledger.open(costs, {});
  set_tree(std::move(tree));
  is_in_step_ = true;
  begin_piece();
}

void Attributor::divert_to(std::shared_ptr<Capture> capture) {
  end_piece();
  capture_ = std::move(capture);
  begin_piece();
}

void Attributor::begin_piece() {
  if (!capture_ || !is_in_step_) return;
  for (const auto& [thread, reader] : books_.readers) reader->flush();
  Ledger& ledger = books_.ledger;
  aside_ = {ledger.close(), std::exchange(books_.graphs, {})};
  ledger.open(ledger.costs(), {});
  set_tree(aside_->counts.tree);
  ledger.keep_postings();
}

void Attributor::end_piece() {
  if (!aside_) return;
  for (const auto& [thread, reader] : books_.readers) reader->flush();
  Ledger& ledger = books_.ledger;
  StepCounts& piece = capture_->pieces.emplace_back(ledger.close());
  piece.graphs = std::exchange(books_.graphs, std::move(aside_->graphs)).take();
  StepCounts& counts = aside_->counts;
  counts.tree = piece.tree;
  if (piece.compile_ms) counts.compile_ms = counts.compile_ms.value_or(0) + *piece.compile_ms;
  ledger.open(ledger.costs(), std::move(counts));
  ledger.keep_postings(false);
  aside_.reset();
}

void Attributor::read(uint64_t thread, Tape& tape) noexcept {
  ThreadReader& reader = books_.reader_of(thread);
  tape.read([&](const tape::Entry& entry) {
    try {
      reader.read(entry);
    } catch (const std::exception& error) {
      books_.ledger.warn("internal_error", error.what());
    }
  });
}

void Attributor::forget_old_nodes() {
  absl::erase_if(books_.readers,
                 [](const auto& entry) { return !entry.second->forget_old_nodes(); });
}

StepCounts Attributor::end_step() {
  end_piece();
  is_in_step_ = false;
  for (const auto& [thread, reader] : books_.readers) reader->end_step();
  books_.ledger.counts().graphs = books_.graphs.take();
  const bool has_real_work = books_.ledger.has_work();
  books_.trials.release([&](ModuleId owner, Phase phase, const Arithmetic& work) {
    if (!has_real_work) books_.ledger.charge(owner, phase, work);
  });
  return books_.ledger.close();
}

}  // namespace flopwatch::detail
