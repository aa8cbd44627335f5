#include "profiler/steps/step_assembler.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "profiler/steps/loop_times.h"
#include "reports/sums/terms.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kMostInDoubt = 64;
// A step keeps its last calls, so those stay apart.
constexpr size_t kNeverMerged = 32;

bool has_backward(const Stretch& stretch) {
  return std::ranges::any_of(stretch.measured.counts.tallies,
                             [](const auto& each) { return each.second.flops[kBackward] > 0; });
}

int64_t flops_in(const StepCounts& counts) {
  absl::int128 flops = 0;
  for (const auto& [id, tally] : counts.tallies)
    flops += std::reduce(tally.flops.begin(), tally.flops.end());
  return capped(flops);
}

void leave_out(double paused_ms, Measured& step) {
  const auto shorten = [&](double& ms) { ms = std::max(0.0, ms - paused_ms); };
  if (step.times.time_ms) shorten(*step.times.time_ms);
  for (DeviceTimes& device : step.times.devices) shorten(device.idle_ms);
  if (step.times.timer.value_or("host") == "host") return;
  add_notice(step.counts, {Code::paused_on_gpu,
                           "a benchmark's pauses are taken out of its steps, which is right only "
                           "if it waits for the GPU before it pauses and before it resumes"});
}

// Of the older stretches that follow each other with one entry, joins the two with the fewest
// calls.
void merge_two(std::vector<Stretch>& stretches) {
  const auto end = stretches.end() - kNeverMerged;
  auto first = end;
  auto second = end;
  for (auto each = stretches.begin(); each != end; ++each) {
    const auto next = std::ranges::find(each + 1, end, each->entry, &Stretch::entry);
    if (next != end && (first == end || each->calls + next->calls < first->calls + second->calls))
      std::tie(first, second) = std::pair(each, next);
  }
  if (first == end) return;
  first->calls += second->calls;
  first->measured.add(std::move(second->measured));
  stretches.erase(second);
}

}  // namespace

void StepAssembler::add(Stretch stretch) {
  if (std::exchange(open_.is_empty, false))
    open_.has_first_gap = stretch.measured.times.gap_ms.has_value();
  open_.follows_replay |= stretch.follows_replay;
  if (stretch.role == Role::evaluation) {
    open_.evaluation.add(std::move(stretch.measured));
  } else if (stretch.role == Role::step || has_backward(stretch)) {
    if (!open_.in_doubt.empty() && has_backward(stretch)) {
      for (Stretch& earlier : open_.in_doubt) earlier.precedes_backward = true;
    }
    open_.own.add(std::move(stretch.measured));
  } else {
    open_.calls[stretch.entry] += stretch.calls;
    open_.in_doubt.push_back(std::move(stretch));
    if (open_.in_doubt.size() > kMostInDoubt) merge_two(open_.in_doubt);
  }
}

void StepAssembler::end_step(StepLabel label) {
  open_.label = std::move(label);
  ended_.push_back(std::exchange(open_, {}));
}

void StepAssembler::Draft::settle(Calls kept) {
  // What comes after the last backward cannot have fed a loss, so its turn is last.
  std::ranges::stable_partition(in_doubt, std::logical_not(), &Stretch::precedes_backward);
  for (Stretch& stretch : std::views::reverse(in_doubt)) {
    int64_t& left = kept[stretch.entry];
    (2 * left >= stretch.calls ? own : evaluation).add(std::move(stretch.measured));
    left -= stretch.calls;
  }
}

EndedStep StepAssembler::Draft::finish() && {
  const bool has_evaluation = evaluation.counts.tree != nullptr;
  const bool has_gap =
      !follows_replay && (has_evaluation ? evaluation.times.time_ms.has_value() : has_first_gap);
  const PartTimes in_gap = has_gap ? parts_of_gap(own, evaluation) : PartTimes{};
  const LoopTimes loop = loop_times_of(own, in_gap);
  const double gap_ms = own.times.gap_ms.value_or(0) + evaluation.times.gap_ms.value_or(0) +
                        evaluation.times.time_ms.value_or(0);
  own.times.gap_ms = has_gap ? std::optional(gap_ms) : std::nullopt;
  if (own.counts.compile_ms || own.counts.has_tuned_script || own.counts.has_captured)
    label.status = std::max(label.status, Status::compile);
  if (label.paused_ms > 0) leave_out(label.paused_ms, own);
  for (const auto& [code, message, cause] : evaluation.counts.notices)
    add_notice(own.counts, {code, "in evaluation, " + message, cause});
  return {std::move(label),
          std::move(own),
          flops_in(evaluation.counts),
          loop,
          std::move(evaluation.course),
          has_gap ? std::optional(in_gap[LoopPart::other]) : std::nullopt,
          in_gap};
}

std::optional<EndedStep> StepAssembler::take(bool may_wait) {
  while (!ended_.empty()) {
    std::vector<Calls> next_steps;
    if (!usual_.are_usual(ended_.front().calls)) {
      if (may_wait && ended_.size() <= UsualCalls::kLookAhead) break;
      for (size_t i = 1; i < ended_.size() && i <= UsualCalls::kLookAhead; ++i) {
        if (ended_[i].label.status != Status::failed) next_steps.push_back(ended_[i].calls);
      }
    }
    Draft draft = std::move(ended_.front());
    ended_.pop_front();
    Calls kept = usual_.keep(draft.calls, next_steps);
    ++steps_;
    steps_that_lost_calls_ += kept != draft.calls ? 1 : 0;
    draft.settle(std::move(kept));
    // Otherwise the script has failed while it evaluated, and that is no step.
    if (draft.own.counts.tree) return std::move(draft).finish();
  }
  return std::nullopt;
}

}  // namespace flopwatch::detail
