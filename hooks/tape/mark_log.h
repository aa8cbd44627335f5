#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <thread>

#include "hooks/mutex.h"
#include "hooks/tape/node_owners.h"
#include "hooks/tape/segments.h"

namespace flopwatch::detail {

/// The open segment of every thread, and the way to the timer. Thread-safe.
///
/// A GPU's event or CUPTI's id cannot be placed afterwards, so segments are the one thing that is
/// decided while a step runs. A thread comes here only when its segment changes, which in a
/// transformer is twice for each block. Calls for a step that has ended do nothing.
class MarkLog {
 public:
  /// A thread's membership in one step.
  struct Lane {
    uint64_t thread = 0;
    uint64_t step = 0;
    std::thread::id home = std::this_thread::get_id();
    /// What the thread's time goes to if nothing else is known: the timed module of its scope.
    std::atomic<ModuleId> scope_owner = kOutside;
    /// A backward pass has changed its segment, and it must call `resume`.
    std::atomic<bool> was_interrupted = false;
    /// Of the segments that begin from now on.
    std::atomic<LoopActivity> activity = LoopActivity::none;
  };
  /// Where a thread stood.
  struct Place {
    Segment segment = {};
    int pass = kNoPass;
  };

  void open(uint64_t step, MarkListener& listener, SharedTree tree);
  void set_tree(SharedTree tree);
  void close();
  void forget_old_nodes();

  /// The backward of the nodes from `first_node` on will be timed as `segment.owner`'s too. A
  /// `tail` goes to the lane's `scope_owner`, with that doubt, unless `settle` comes before its
  /// end.
  void begin(const std::shared_ptr<Lane>& lane, const Segment& segment, uint64_t first_node,
             std::optional<Doubt> tail);
  /// The open segment is `owner`'s. Only a tail may change its owner.
  void settle(const Lane& lane, ModuleId owner, Doubt doubt);
  /// Goes on with the same owner and phase, in a segment that has the lane's new activity.
  void split(const std::shared_ptr<Lane>& lane);
  /// Begins a segment that changes the owner of no autograd node.
  void cut(const std::shared_ptr<Lane>& lane, const Segment& segment);
  void note_graph(const Lane& lane, bool is_inside);
  /// For the kernels of a `ruled` module, or else for those of the lane's open segment.
  void vouch(const Lane& lane, std::optional<ModuleId> ruled);
  /// The owner of the running node, and of those before it from `first_node` on.
  NodeOwners::Run find(const Position& at);

  /// Returns true on the lane's first sight of the pass, for which `end_pass` must follow. That
  /// takes it back to `interrupted`.
  bool begin_pass(const std::shared_ptr<Lane>& lane, const Position& at, const Place& interrupted,
                  bool caller_waits);
  void end_pass(int pass);
  Place resume(Lane& lane);

 private:
  struct Pass {
    int id;
    Place interrupted;
  };
  struct Thread {
    std::shared_ptr<Lane> lane;  ///< Null until it has done something in this step.
    std::optional<size_t> open;
    Place place;
    std::optional<Doubt> tail;
    std::vector<Pass> passes;
    NodeOwners nodes;
    size_t newest_run = 0;
    bool has_cut_in_backward = false;  ///< That is where the newest run began.
  };

  Thread* find(const Lane& lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void begin(Thread& thread, const Segment& segment, bool on_its_thread)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void tell_timer(Thread& thread, bool on_its_thread) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void settle(Thread& thread, ModuleId owner, Doubt doubt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void end_tail(Thread& thread) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void interrupt(Thread& thread, const Place& place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;  // The timer is called under it.
  uint64_t step_ ABSL_GUARDED_BY(mutex_) = 0;
  MarkListener* listener_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::thread::id opener_ ABSL_GUARDED_BY(mutex_);
  SharedTree tree_ ABSL_GUARDED_BY(mutex_);
  size_t segments_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<uint64_t, Thread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace flopwatch::detail
