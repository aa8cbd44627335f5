#include "hooks/graphs/graph_scope.h"

namespace flopwatch::detail {
namespace {

// A place whose module is not attached belongs to the place above it.
void bind_places(GraphRun& run, const GraphCall& call, std::span<const void* const> modules,
                 const ModuleTree& tree, bool all_alive) {
  std::optional<ModuleId> owner;
  run.modules.reserve(call.places().size());
  for (const GraphCall::Place& place : call.places()) {
    const void* key = modules[run.modules.size()];
    const ModuleId above = place.parent ? run.modules[*place.parent] : run.caller;
    const ModuleId module = key ? tree.find(key, all_alive).value_or(above) : above;
    if (key) owner = tree.common_ancestor(owner.value_or(module), module);
    run.modules.push_back(module);
  }
  run.owner = owner.value_or(run.caller);
}

}  // namespace

GraphScope::GraphScope(const std::shared_ptr<GraphCall>& call, std::span<const void* const> modules,
                       bool all_alive) noexcept {
  if (!is_countable()) return;
  recorder::update([&](const recorder::Context& now) {
    if (now.tracker.is_ruled(now.at)) return;
    GraphRun run{.call = call,
                 .hooks = &now.hooks,
                 .phase = now.tracker.phase_at(now.at),
                 .caller = now.tracker.owner_at(now.at),
                 .is_replayed = !call->obstacle()};
    bind_places(run, *call, modules, now.hooks.tree, all_alive);
    first_node_ = now.at.next_node;
    // A custom backward that calls a graph keeps its time.
    if (run.phase != kBackward) {
      token_ = {now.step, now.tracker.enter_graph(run.owner, run.is_replayed, now.at)};
    }
    run_ = std::make_shared<const GraphRun>(std::move(run));
  });
  if (run_ && run_->is_replayed) hidden_.emplace();
}

GraphScope::~GraphScope() {
  // A non-reentrant checkpoint ends its recompute with an exception, once the graph has run.
  if (run_ && (has_finished_ || run_->phase == kRecompute)) {
    recorder::update([&](const recorder::Context& now) {
      if (&now.hooks != run_->hooks) return;
      now.hooks.ledger.note_graph(run_);
      if (gpu_ >= 0) now.hooks.ledger.note_gpu(gpu_);
    });
  }
  recorder::exit(token_);
}

void GraphScope::watch_gradient(const at::Tensor& output, size_t index, size_t outputs) const {
  before_gradient_of(output, [run = run_, index, outputs] {
    recorder::update([&](const recorder::Context& now) {
      if (&now.hooks != run->hooks || now.at.pass == kNoPass) return;
      now.tracker.follow_node(now.at);
      Reached& reached = now.hooks.ledger.reached_in(run, now.at.pass);
      reached.resize(outputs);
      reached[index] = true;
    });
  });
}

void GraphScope::finish(recorder::Tensors inputs, recorder::Tensors outputs) noexcept {
  has_finished_ = true;
  if (!run_) return;
  try {
    bool has_gradient = false;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) continue;
      if (outputs[i]->is_cuda()) gpu_ = outputs[i]->get_device();
      if (node_number_of(*outputs[i]) < first_node_) continue;
      watch_gradient(*outputs[i], i, outputs.size());
      has_gradient = true;
    }
    if (has_gradient) recorder::time_backward_from_newest(inputs);
  } catch (...) {
    recorder::warn("internal_error", current_error());
  }
}

CompileScope::~CompileScope() {
  if (!is_outermost_) return;
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - begin_;
  recorder::update(
      [&](const recorder::Context& now) { now.hooks.ledger.note_compile(time.count()); });
}

}  // namespace flopwatch::detail
