#include "profiler/session/step_queue.h"

#include "hooks/face.h"
#include "profiler/steps/product_times.h"
#include "profiler/support/waiting.h"

namespace flopwatch::detail {

bool StepQueue::collect_oldest(Patience patience) {
  bool has_values = have_lengths_arrived(pending_.front().stretch.measured.counts);
  if (std::optional<StepEnd>& end = pending_.front().end) {
    for (auto& [name, value] : end->logged) has_values &= value.read();
  }
  if (!has_values && patience != Patience::give_up) return false;
  std::optional<StepTimes> times = instruments_.take(patience);
  if (!times) return false;
  Item item = std::move(pending_.front());
  pending_.pop_front();

  Measured& measured = item.stretch.measured;
  if (!measured.counts.open.empty()) {
    ledger_.open(instruments_.costs(), std::move(measured.counts));
    settle_open_counts(ledger_);
    measured.counts = ledger_.close();
  }
  if (!item.is_untimed) measured.times = *std::move(times);
  if (item.is_detailed) time_products(measured.counts, measured.times);
  measured.in_gap = item.gap.within(measured.times.gap_ms.value_or(0));
  place_in_run(measured);
  assembler_.add(std::move(item.stretch));
  if (!item.end) return true;
  if (item.end->is_dropped) {
    assembler_.drop_step();
    return true;
  }
  StepLabel& label = item.end->label;
  label.logged.reserve(item.end->logged.size());
  for (auto& [name, value] : item.end->logged)
    label.logged.emplace_back(std::move(name), value.get());
  assembler_.end_step(std::move(label));
  return true;
}

void StepQueue::place_in_run(Measured& measured) {
  StepTimes& times = measured.times;
  if (!times.time_ms) return;
  times.placement.is_partial |= !times.segments;
  const double gap_ms = times.gap_ms.value_or(0);
  measured.course.add(Course::Leg{run_ms_ + gap_ms, *times.time_ms, gap_ms, measured.in_gap,
                                  std::move(times.placement)});
  run_ms_ += gap_ms + *times.time_ms;
}

void StepQueue::collect() {
  while (!pending_.empty() &&
         collect_oldest(pending_.size() > kMaxPendingSteps ? Patience::give_up
                                                           : Patience::ask_again)) {
  }
}

// Each step is off the queue before it is published, as a callback may ask for a report.
void StepQueue::publish_assembled(bool may_wait) {
  while (std::optional<EndedStep> step = assembler_.take(may_wait)) publisher_.publish(*step);
  publisher_.check_writer();
}

void StepQueue::publish() {
  collect();
  publish_assembled(/*may_wait=*/true);
}

void StepQueue::drain(bool is_last) {
  while (!pending_.empty()) {
    const auto has_one_more = [&] { return pending_.empty() || collect_oldest(Patience::hurry); };
    if (wait_until(has_one_more, device_patience)) continue;
    warnings_.add({Code::timer_failed, "the last steps have no time, since the device has hung"});
    while (!pending_.empty() && collect_oldest(Patience::give_up)) {
    }
  }
  publish_assembled(/*may_wait=*/!is_last);
  if (!is_last || !assembler_.is_evaluation_frequent()) return;
  warnings_.add({Code::evaluation_assumed,
                 "a third of the steps or more had calls without gradients that their neighbours "
                 "lacked, and those were taken for "
                 "evaluation; if they are training, as a rollout for several steps is, mark the "
                 "steps with `profiler.step()`"});
}

}  // namespace flopwatch::detail
