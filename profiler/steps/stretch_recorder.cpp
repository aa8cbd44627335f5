#include "profiler/steps/stretch_recorder.h"

#include "hooks/face.h"

namespace flopwatch::detail {

void StretchRecorder::watch_scripts_in(const ModuleSpec& model) {
  if (!model.script) {
    for (const ModuleSpec& child : model.children) watch_scripts_in(child);
  } else if (const auto id = recording_->modules().find(model.keys.front().address)) {
    scripts_.watch(*id, *model.script);
  }
}

void StretchRecorder::begin(const Plan& plan) {
  warnings_.guard([&] { scripts_.prepare(); });
  const bool is_evaluation = plan.role == Role::evaluation;
  {
    const ActivityScope own_time(LoopActivity::profiler);
    instruments_.set_detail(plan.settings.is_detailed);
  }
  const HostGap gap{at_last_end_, activity_totals()};
  own_ns_at_begin_ = own_nanoseconds;
  instruments_.begin_step(is_evaluation ? std::nullopt : plan.step);
  const auto on_join = plan.step == 1 ? survey_afresh : survey;
  open_step(recording_, {instruments_, instruments_.costs(), plan.settings,
                         plan.surveys && !is_evaluation ? on_join : nullptr,
                         /*gives_way=*/!plan.step});
  open_ = {{plan.role, plan.entry}, gap};
  open_->is_detailed = plan.settings.is_detailed;
  settings_ = plan.settings;
  has_survey_ = plan.surveys;
  if (settings_.follows_weights) recorder::begin_timing();
  resume_activity();
}

void StretchRecorder::stop() {
  finish_survey();
  close_step(*recording_);
  Measured& measured = open_.value().stretch.measured;
  measured.memory = instruments_.end_step();
  at_last_end_ = activity_totals();
  measured.own_ms = static_cast<double>(own_nanoseconds - own_ns_at_begin_) / 1e6;
}

void StretchRecorder::count_graphs(Measured& measured, bool may_replay) {
  measured.has_graphs = !measured.counts.graphs.empty();
  if (!measured.has_graphs) return;
  graph_ledger_.open(instruments_.costs(), std::move(measured.counts));
  warnings_.guard([&] { add_graph_counts(graph_ledger_, settings_, may_replay); });
  measured.counts = graph_ledger_.close();
}

// Such an op is taken to go on, until a survey sees its module run without it.
void StretchRecorder::flag_surveyed_ops(StepCounts& counts) {
  if (has_survey_ && !with_surveyed_ops_.empty()) {
    with_surveyed_ops_.erase(kOutside);
    for (const auto& [id, tally] : counts.tallies) with_surveyed_ops_.erase(id);
  }
  with_surveyed_ops_.merge(counts.with_surveyed_ops);
  if (with_surveyed_ops_.empty()) return;
  counts.is_incomplete = true;
  for (auto& [id, tally] : counts.tallies) tally.is_incomplete |= with_surveyed_ops_.contains(id);
}

StepQueue::Item StretchRecorder::read(bool may_replay) {
  StepQueue::Item item = std::exchange(open_, std::nullopt).value();
  Stretch& stretch = item.stretch;
  StepCounts& counts = stretch.measured.counts;
  counts = recording_->read_step();
  instruments_.note_counts(counts);
  count_graphs(stretch.measured, may_replay);
  stretch.follows_replay = std::exchange(has_just_replayed_, counts.replay_ms.has_value());
  warnings_.guard([&] { scripts_.note_tuning(counts); });
  if (stretch.role != Role::step) return item;

  scripts_.flag_hidden_products(counts);
  flag_surveyed_ops(counts);
  for (BlindSpot& spot : blind_spots()) {
    counts.is_incomplete |= spot.hides_flops;
    counts.notices.push_back({Code::torch_changed, std::move(spot.message), std::move(spot.cause)});
  }
  // Those of other stretches are raised once it is known whether they are evaluation.
  for (const Notice& notice : std::exchange(counts.notices, {})) warnings_.add(notice);
  return item;
}

}  // namespace flopwatch::detail
