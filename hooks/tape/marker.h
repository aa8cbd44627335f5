#pragma once

#include <absl/container/flat_hash_set.h>

#include "hooks/ownership/call_finder.h"
#include "hooks/tape/graph_follower.h"
#include "hooks/tape/scopes.h"
#include "hooks/tape/mark_log.h"

namespace flopwatch::detail {

/// Cuts one thread's time into segments, as its timed owner and its phase change. Only that thread
/// uses it, and takes no lock unless a segment begins.
///
/// In forward, time goes to the innermost scope, or within it to the module whose weight was read
/// last. In backward it goes to whoever had the time when the running node was made.
///
/// The time after a module's last weight is its tail. That is its model's only if the same call of
/// the model goes on, which the next owner shows. Where a call begins or ends unseen, the span
/// around that place is in doubt.
///
/// Inside a compiled graph that has a follower, the time goes to whomever that names.
class Marker {
 public:
  /// `log` must outlive it.
  explicit Marker(MarkLog& log) : log_(log) {}

  void begin_step(uint64_t thread, uint64_t step);
  /// It must last until the next call.
  void set_tree(const ModuleTree& tree) { tree_ = &tree; }

  const Scopes& scopes() const { return scopes_; }
  /// The timed module of the running node.
  ModuleId node_owner(const Position& at);

  /// Whether `begin_pass` must come before anything else at this position.
  bool is_in_other_pass(const Position& at) const { return at.pass != kNoPass && at.pass != pass_; }
  /// Returns true on the first sight of the pass, for which MarkLog::end_pass must follow.
  bool begin_pass(const Position& at, bool caller_waits);

  /// Returns the scope's depth.
  size_t enter(ModuleId module, const Position& at, bool is_ruled);
  void exit(size_t depth, const Position& at);
  void note_graph(bool is_inside) { log_.note_graph(*lane_, is_inside); }
  void vouch(std::optional<ModuleId> ruled = std::nullopt) { log_.vouch(*lane_, ruled); }
  /// These two also serve other ops that read a weight.
  /// In backward, only a node that may hold the products of several modules passes a `weight`.
  /// Returns whether a segment has begun in forward or recompute.
  bool before_product(const Weight* weight, const Position& at);
  void after_product(const Position& at);
  /// In place of `before_product`, for an op that broadcasts a parameter. One that has turned up in
  /// the midst of another's block was handed down, as an attention's bias may be, and is ignored.
  bool before_broadcast(const Weight& weight, const Position& at);
  /// Before a backward node runs.
  void follow_node(const Position& at);

  /// Returns the one before it. Either may be null.
  std::shared_ptr<GraphFollower> set_follower(std::shared_ptr<GraphFollower> follower) {
    return std::exchange(follower_, std::move(follower));
  }
  bool has_follower() const { return follower_ != nullptr; }
  /// Null unless work at this position is part of the run that it follows.
  GraphFollower* follower_at(const Position& at) const {
    return follower_ && follower_->covers(scopes_.phase_at(at), at) ? follower_.get() : nullptr;
  }
  /// Gives the time to the follower's owner. Returns false if this position has no follower.
  bool obey_follower(const Position& at);

  /// It lasts until the next call, apart from the modules that run meanwhile.
  void set_activity(LoopActivity activity, const Position& at);
  /// Python's collector runs in the midst of anything, and changes no owner.
  void set_collecting(bool is_collecting);
  /// Whether an optimizer is at work here, and no module that it has called.
  bool is_in_optimizer(const Position& at) const {
    return at.pass == kNoPass &&
           (shown_ == LoopActivity::optimizer || (*tree_)[scopes_.innermost(kNoPass)].is_optimizer);
  }

 private:
  /// What has come after a module's tail.
  enum class Sequel : uint8_t { unknown, same_model, other_work_or_doubt };
  using Turn = CallFinder::Turn;

  ModuleId timed(ModuleId module) const { return (*tree_)[module].timed; }
  ModuleId scope() const { return scopes_.innermost(pass_); }
  void enter_phase(Phase phase, const Position& at);
  void resume();
  bool switch_to(ModuleId owner, uint64_t first_node);
  void begin(const Segment& segment, uint64_t first_node, std::optional<Doubt> tail = std::nullopt);
  void begin_tail(ModuleId ended, uint64_t first_node);
  void settle_tail(ModuleId next, Turn turn = Turn::onward);
  void arrive(ModuleId next, ModuleId piece, const Weight* weight);
  ModuleId unmarked(ModuleId module, ModuleId limit) const;
  Sequel& sequel_of(ModuleId module);
  void show_activity();

  MarkLog& log_;
  const ModuleTree* tree_ = nullptr;
  std::shared_ptr<MarkLog::Lane> lane_;
  Scopes scopes_;

  std::optional<Segment> current_;  ///< Nothing until the thread's first work in the step.
  Phase phase_ = kForward;
  int pass_ = kNoPass;
  ModuleId anchor_ = kOutside;    ///< Stands in for the owner before the first and after the last.
  ModuleId previous_ = kOutside;  ///< The last owner.
  uint64_t unclaimed_node_ = 0;   ///< Lower numbers were made before the last product or scope.
  bool has_read_weight_ = false;  ///< In the product that is running.
  std::optional<uint64_t> node_with_weights_;  ///< Its time goes by the weights that it reads.

  std::shared_ptr<GraphFollower> follower_;

  LoopActivity activity_ = LoopActivity::none;
  ModuleId scope_of_activity_ = kOutside;
  LoopActivity shown_ = LoopActivity::none;
  bool is_collecting_ = false;

  ModuleId tail_of_ = kOutside;
  bool tail_has_segment_ = false;
  std::vector<Sequel> sequels_;
  CallFinder calls_;

  // The last weight was a parameter that `lender_` owns, broadcast while `host_` had the time.
  ModuleId lender_ = kOutside;
  ModuleId host_ = kOutside;
  absl::flat_hash_set<ModuleId> lenders_;

  // The nodes from `first_node` to `last_node_` of that thread have one owner.
  NodeOwners::Run known_run_;
  uint64_t last_node_ = 0;
  uint64_t known_thread_ = 0;
};

}  // namespace flopwatch::detail
