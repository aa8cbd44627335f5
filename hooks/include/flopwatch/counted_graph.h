// A CUDA graph whose work counts at each replay, and not at its capture.
//
//   flopwatch::CountedGraph<at::cuda::CUDAGraph> graph;
//   graph.capture_begin();
//   train_on(static_batch);
//   graph.capture_end();
//   ...
//   auto step = profiler.step();
//   graph.replay();
//
// Attach the models before the capture, which may lie in a step or between two. A graph that was
// captured while no profiler existed makes each step that replays it `incomplete`.
#pragma once

#include <functional>
#include <memory>
#include <utility>

namespace flopwatch {
namespace detail {

/// What was recorded in one graph's capture. For one thread at a time, as the graph is.
class CapturedWork {
 public:
  void begin() noexcept;
  void end() noexcept;
  /// Only the exceptions of `launch` leave it.
  void replay(const std::function<void()>& launch) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// `Graph` is at::cuda::CUDAGraph, or a class with the same three methods.
template <typename Graph>
class CountedGraph : public Graph {
 public:
  using Graph::Graph;

  template <typename... Arguments>
  void capture_begin(Arguments&&... arguments) {
    Graph::capture_begin(std::forward<Arguments>(arguments)...);
    work_.begin();
  }

  void capture_end() {
    work_.end();
    Graph::capture_end();
  }

  void replay() {
    work_.replay([&] { Graph::replay(); });
  }

 private:
  detail::CapturedWork work_;
};

}  // namespace flopwatch
