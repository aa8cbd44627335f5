#include "hooks/graphs/graph_counts.h"

#include <absl/strings/str_cat.h>

#include <chrono>

#include "hooks/graphs/graph_call.h"

namespace flopwatch::detail {
namespace {

class GraphCounter {
 public:
  GraphCounter(Hooks& hooks, const recorder::Settings& settings, bool may_replay)
      : tree_(hooks.tree), ledger_(hooks.ledger), settings_(settings), may_replay_(may_replay) {
    graphs_.modules.resize(tree_.size());
  }

  void add_backward(const GraphRun& run, const Reached& reached) {
    const auto call = run.call.lock();
    describe_modules(run, call.get(), /*in_backward=*/true);
    if (const Replay* replay = replay_of(run, call.get(), reached))
      post(replay->backward, run, kBackward);
  }

  void add_forward(const GraphRun& run) {
    const auto call = run.call.lock();
    describe_modules(run, call.get(), /*in_backward=*/false);
    if (call && run.phase == kForward) add_calls(run, call->places());
    if (const Replay* replay = replay_of(run, call.get(), {}))
      post(replay->forward, run, run.phase);
  }

  GraphCounts finish() { return std::move(graphs_); }

 private:
  const Replay* replay_of(const GraphRun& run, GraphCall* call, const Reached& reached) {
    const Replay* replay = call && run.is_replayed ? call->find(settings_, reached) : nullptr;
    if (!replay && call && run.is_replayed && may_replay_) {
      const auto begin = std::chrono::steady_clock::now();
      replay = call->replay(settings_, reached);
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - begin;
      graphs_.replay_ms = graphs_.replay_ms.value_or(0) + time.count();
    }
    if (replay) return replay;
    graphs_.is_incomplete = true;
    graphs_.modules[run.owner].is_unreplayed = true;
    for (const ModuleId module : run.modules) graphs_.modules[module].is_unreplayed = true;
    if (call && call->obstacle()) {
      ledger_.warn("incomplete", absl::StrCat("FLOPs may be missing, since a compiled graph cannot "
                                              "be replayed: ",
                                              *call->obstacle()));
    }
    return nullptr;
  }

  void describe_modules(const GraphRun& run, const GraphCall* call, bool in_backward) {
    const bool hides_recompute = in_backward && (!call || call->may_recompute());
    const auto describe = [&](ModuleId id) {
      graphs_.modules[id].has_run = true;
      graphs_.modules[id].hides_recompute |= hides_recompute;
    };
    describe(run.owner);
    for (const ModuleId module : run.modules) {
      if (module == run.caller) continue;
      describe(module);
      for (ModuleId id = module; id > run.owner && !graphs_.modules[id].hides_time;
           id = tree_[id].parent) {
        graphs_.modules[id].hides_time = true;
      }
    }
  }

  // The caller has been seen at its own boundary, and a wrapper makes one call with its module.
  void add_calls(const GraphRun& run, const std::vector<GraphCall::Place>& places) {
    for (size_t i = 0; i < run.modules.size(); ++i) {
      bool is_counted = run.modules[i] == run.caller;
      for (auto above = places[i].parent; above && run.modules[*above] == run.modules[i];
           above = places[*above].parent) {
        is_counted |= places[*above].calls > 0;
      }
      if (!is_counted) ledger_.note_call(run.modules[i], places[i].calls);
    }
  }

  // A graph may hold a backward pass of its own, whose phase stays.
  void post(const StepCounts& part, const GraphRun& run, Phase phase_of_forward) {
    for (const auto& [place, phase, work] : part.postings) {
      const ModuleId module = run.modules.at(std::max(place - 1, 0));
      const Phase real_phase = phase == kForward ? phase_of_forward : phase;
      if (ledger_.charge(module, real_phase, work) && real_phase == kForward &&
          work.kind != Kind::elementwise) {
        graphs_.modules[module].forward_flops += work.flops;
      }
    }
    for (const auto& [op, calls] : part.uncounted) ledger_.note_uncounted(op, calls);
    for (const Notice& notice : part.notices) {
      if (notice.code != "owner_in_doubt") ledger_.warn(notice.code, notice.message);
    }
  }

  const ModuleTree& tree_;
  Ledger& ledger_;
  const recorder::Settings settings_;
  const bool may_replay_;
  GraphCounts graphs_;
};

}  // namespace

StepCounts add_graph_counts(StepCounts counts, Hooks& hooks, const recorder::Settings& settings,
                            bool may_replay) {
  if (counts.graph_forwards.empty() && counts.graph_backwards.empty()) return counts;
  const auto forwards = std::exchange(counts.graph_forwards, {});
  const auto backwards = std::exchange(counts.graph_backwards, {});
  hooks.ledger.resume(std::move(counts));
  GraphCounter counter(hooks, settings, may_replay);
  // The replay of a backward also gives its forward.
  for (const GraphBackward& backward : backwards)
    counter.add_backward(*backward.run, backward.reached);
  for (const auto& run : forwards) counter.add_forward(*run);
  StepCounts all = hooks.ledger.close();
  all.graphs = counter.finish();
  return all;
}

}  // namespace flopwatch::detail
