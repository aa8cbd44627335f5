#pragma once

#include <chrono>

#include "hooks/dispatch/counted_call.h"
#include "hooks/graphs/graph_call.h"

namespace flopwatch::detail {

/// Whether vmap, jvp or their like would make a graph do other work than its ops say.
bool is_under_transform(recorder::Tensors inputs);

/// One run of a compiled graph. Its time goes to the lowest module that holds all the others in it,
/// or to the blocks below that module once a replay has shown the order of their products.
/// Does nothing outside a step, and never throws.
class [[nodiscard]] GraphScope {
 public:
  /// `modules` has the key of the module at each of the graph's places, or null.
  GraphScope(const std::shared_ptr<GraphCall>& call, std::span<const void* const> modules,
             std::vector<std::shared_ptr<const Reading>> masks = {}) noexcept;
  GraphScope(const GraphScope&) = delete;
  GraphScope& operator=(const GraphScope&) = delete;
  ~GraphScope();

  /// After the graph has returned. An input or an output that is no tensor is null.
  void finish(recorder::Tensors inputs, recorder::Tensors outputs) noexcept;
  /// The same at any time, for a caller that sees no tensors. It passes -1 for a CPU.
  void finish_on(int8_t gpu) noexcept { std::tie(has_finished_, gpu_) = std::pair(true, gpu); }

 private:
  std::shared_ptr<GraphRun> run_;
  // These two are null unless the graph has blocks to time.
  std::shared_ptr<const GraphFollower::Owners> owners_;
  std::shared_ptr<ExpectedOrders> orders_;
  std::shared_ptr<GraphFollower> outer_follower_;
  ScopeToken token_;
  uint64_t step_ = 0;
  uint64_t recording_ = 0;
  uint64_t first_node_ = 0;
  Phase phase_ = kForward;
  int8_t gpu_ = -1;
  bool has_finished_ = false;
  bool is_optimizers_ = false;
  bool is_backward_replayed_ = false;
  std::optional<HideProducts> hidden_;
  const ThreadState::InGraph outer_ = ThreadState::as_it_is().graph_;
};

/// While one exists a compiler works on this thread. What it runs, to tune kernels, is not counted.
class [[nodiscard]] CompileScope {
 public:
  CompileScope() = default;
  CompileScope(const CompileScope&) = delete;
  CompileScope& operator=(const CompileScope&) = delete;
  ~CompileScope();

 private:
  const std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();
  const bool is_outermost_ = is_countable();
  const HideProducts hidden_;
};

}  // namespace flopwatch::detail
