#pragma once

#include "hooks/recording.h"

namespace flopwatch::detail {

/// All that the path of an op needs of its thread, in one place, since each thread-local variable
/// of a shared library takes a call to find. Each part is changed only by the guard that owns it.
class ThreadState {
 public:
  /// Whether the thread runs the forward of a compiled graph, and how that is counted.
  enum class InGraph : uint8_t { none, observed, replayed };

  /// Unlike `this_thread`, it joins no step that has opened since.
  static ThreadState& as_it_is() noexcept { return of_thread_; }

  /// Null while no step is open.
  Track* track() const { return joined_.track; }
  Recording& recording() const { return *joined_.recording; }
  uint64_t epoch() const { return joined_.epoch; }

  /// Whether a HideProducts is open.
  bool is_hiding() const { return hidden_ > 0; }
  bool is_paused() const { return is_timed_ && !*is_timed_; }
  bool is_in_graph() const { return graph_ != InGraph::none; }
  /// Whether its ops are hidden only because a replay stands for their graph.
  bool is_hidden_by_graph() const { return graph_ == InGraph::replayed && hidden_ == 1; }
  bool is_live() const { return live_ > 0; }

  /// It rises with each product, and each op that is listed as uncounted.
  uint64_t accounted() const { return accounted_; }
  void account() { ++accounted_; }
  /// It rises whenever the user's word, a rule for a function or a flag stands for unseen work.
  uint64_t vouched() const { return vouched_; }
  void vouch() { ++vouched_; }

  /// It rises with each product and each call of a module.
  uint32_t events() const { return events_; }

  /// Until the next call, ops count only while `is_timed` is null or points to true.
  void count_only_while(const bool* is_timed) { is_timed_ = is_timed; }

 private:
  friend class GraphScope;
  friend class HideProducts;
  friend class LiveScope;
  friend class OwnTime;
  friend class PrivateRecording;
  friend bool is_thread_capturing() noexcept;
  friend void leave_steps(ThreadState& state) noexcept;
  friend void rejoin(ThreadState& state) noexcept;
  friend ThreadState& this_thread() noexcept;

  static constinit thread_local ThreadState of_thread_;

  struct {
    uint64_t epoch = 0;
    Track* track = nullptr;
    Recording* recording = nullptr;
    /// A capture is open somewhere, so the thread's track may change with its stream at any time.
    bool asks_each_time = false;
  } joined_;
  const bool* is_timed_ = nullptr;
  uint64_t accounted_ = 0;
  uint64_t vouched_ = 0;
  uint32_t events_ = 0;
  int hidden_ = 0;
  int live_ = 0;
  InGraph graph_ = InGraph::none;
};

void rejoin(ThreadState& state) noexcept;

}  // namespace flopwatch::detail
