#include "hooks/tape/marker.h"

#include <utility>

namespace flopwatch::detail {

void Marker::begin_step(uint64_t thread, uint64_t step) {
  if (tail_of_ != kOutside) sequel_of(tail_of_) = Sequel::other_work_or_doubt;
  lane_ = std::make_shared<MarkLog::Lane>();
  std::tie(lane_->thread, lane_->step) = std::pair(thread, step);
  scopes_.clear();
  calls_.begin_step();
  current_.reset();
  follower_.reset();
  phase_ = kForward;
  pass_ = kNoPass;
  anchor_ = previous_ = tail_of_ = host_ = kOutside;
  tail_has_segment_ = false;
  known_thread_ = 0;
  activity_ = shown_ = LoopActivity::none;
  is_collecting_ = has_read_weight_ = false;
}

ModuleId Marker::node_owner(const Position& at) {
  if (at.node_thread != known_thread_ || at.node < known_run_.first_node || at.node > last_node_) {
    known_run_ = log_.find(at);
    last_node_ = at.node;
    known_thread_ = at.node == kAccumulatingNode ? 0 : at.node_thread;
  }
  return known_run_.owner;
}

void Marker::resume() {
  const MarkLog::Place place = log_.resume(*lane_);
  if (tail_of_ != kOutside) sequel_of(tail_of_) = Sequel::other_work_or_doubt;
  tail_has_segment_ = false;
  current_ = place.segment;
  phase_ = place.segment.phase;
  pass_ = place.pass;
  anchor_ = previous_ = scope();
  tail_of_ = kOutside;
}

[[gnu::hot]] void Marker::enter_phase(Phase phase, const Position& at) {
  if (lane_->was_interrupted.load(std::memory_order_relaxed)) resume();
  if (phase == phase_ && at.pass == pass_) return;
  settle_tail(anchor_);
  phase_ = phase;
  pass_ = at.pass;
  anchor_ = previous_ = phase == kRecompute && scope() == kOutside ? node_owner(at) : scope();
}

bool Marker::begin_pass(const Position& at, bool caller_waits) {
  if (lane_->was_interrupted.load(std::memory_order_relaxed)) resume();
  settle_tail(anchor_);
  known_thread_ = 0;
  node_with_weights_.reset();
  // Whoever called `backward()` is between products, so only a scope can own the time after it.
  MarkLog::Place interrupted{{timed(scope()), phase_}, pass_};
  if (pass_ != kNoPass && current_) interrupted.segment.owner = current_->owner;
  if (pass_ != kNoPass && scope() == kOutside) interrupted.segment.phase = kBackward;
  const bool is_new = log_.begin_pass(lane_, at, interrupted, caller_waits);
  enter_phase(scopes_.phase_at(at), at);
  return is_new;
}

void Marker::begin(const Segment& segment, uint64_t first_node, std::optional<Doubt> tail) {
  log_.begin(lane_, segment, first_node, tail);
  current_ = segment;
}

[[gnu::hot]] bool Marker::switch_to(ModuleId owner, uint64_t first_node) {
  const Segment next{timed(owner), phase_};
  if (current_ == next) return false;
  begin(next, first_node);
  return true;
}

[[gnu::hot]] size_t Marker::enter(ModuleId module, const Position& at, bool is_ruled) {
  enter_phase(at.pass == kNoPass ? kForward : kRecompute, at);
  arrive((*tree_)[module].parent, module, nullptr);
  anchor_ = previous_ = module;
  unclaimed_node_ = at.next_node;
  switch_to(module, at.next_node);
  lane_->scope_owner.store(timed(module), std::memory_order_relaxed);
  const size_t depth = scopes_.enter(module, at, is_ruled);
  if (activity_ != LoopActivity::none) show_activity();
  return depth;
}

[[gnu::hot]] void Marker::exit(size_t depth, const Position& at) {
  enter_phase(scopes_.phase_at(at), at);
  settle_tail(anchor_);
  const ModuleId ended = scopes_[depth].module;
  scopes_.exit(depth);
  lane_->scope_owner.store(timed(scope()), std::memory_order_relaxed);
  unclaimed_node_ = at.next_node;
  // If the parent has no scope, as when its `forward` is called directly, it may still be running.
  previous_ = tree_->within(scope(), (*tree_)[ended].parent);
  if (phase_ == kRecompute && scope() == kOutside) {
    // More may be recomputed, but until then the time is the node's.
    anchor_ = node_owner(at);
    if (const Segment next{anchor_, kBackward}; current_ != next) begin(next, at.next_node);
  } else {
    anchor_ = scope();
    begin_tail(ended, at.next_node);
  }
  obey_follower(at);
  if (activity_ != LoopActivity::none) show_activity();
}

[[gnu::hot]] bool Marker::obey_follower(const Position& at) {
  const GraphFollower* follower = follower_at(at);
  if (!follower) return false;
  enter_phase(scopes_.phase_at(at), at);
  if (const Segment next{timed(follower->owner()), phase_}; current_ != next) {
    settle_tail(anchor_);
    log_.cut(lane_, next);
    current_ = next;
  }
  return true;
}

[[gnu::hot]] bool Marker::before_product(const Weight* weight, const Position& at) {
  if (obey_follower(at)) return false;
  enter_phase(scopes_.phase_at(at), at);
  // A product's own node is made before the product gets here.
  const uint64_t first_node = at.next_node - (at.next_node > unclaimed_node_ ? 1 : 0);
  unclaimed_node_ = at.next_node;
  has_read_weight_ = weight && phase_ != kBackward;
  if (phase_ == kBackward) {
    if (weight && weight->owners.size() == 1) {
      node_with_weights_ = at.node;
      switch_to(weight->owners[0], first_node);
    } else if (at.node != node_with_weights_ || current_.value_or(Segment{}).phase != kBackward) {
      switch_to(node_owner(at), first_node);
    }
    return false;
  }
  if (weight) {
    const ModuleId reader = tree_->reader_of(*weight, scope()).module;
    if (host_ != kOutside && std::exchange(host_, kOutside) == timed(reader))
      lenders_.insert(lender_);
    arrive(reader, reader, weight);
    previous_ = reader;
  }
  return switch_to(previous_, first_node);
}

bool Marker::before_broadcast(const Weight& weight, const Position& at) {
  const ModuleId owner = weight.owners.front();
  if (lenders_.contains(owner)) return false;
  const ModuleId before = timed(previous_);
  const bool has_begun = before_product(&weight, at);
  if ((*tree_)[before].is_block && timed(previous_) != before)
    std::tie(lender_, host_) = std::pair(owner, before);
  return has_begun;
}

[[gnu::hot]] void Marker::after_product(const Position& at) {
  if (std::exchange(has_read_weight_, false)) begin_tail(previous_, at.next_node);
  if (GraphFollower* follower = follower_at(at)) {
    follower->after_product();
    obey_follower(at);
  }
}

void Marker::follow_node(const Position& at) {
  if (at.node == kAccumulatingNode) return;  // It runs right after the node that feeds it.
  if (obey_follower(at)) return;
  enter_phase(kBackward, at);
  switch_to(node_owner(at), at.next_node);
}

void Marker::set_activity(LoopActivity activity, const Position& at) {
  if (at.pass == kNoPass) {
    enter_phase(kForward, at);
    settle_tail(anchor_);
    previous_ = anchor_;
    switch_to(anchor_, at.next_node);
  }
  activity_ = activity;
  scope_of_activity_ = scopes_.innermost(kNoPass);
  show_activity();
}

void Marker::set_collecting(bool is_collecting) {
  is_collecting_ = is_collecting;
  show_activity();
}

void Marker::show_activity() {
  const ModuleId scope = scopes_.innermost(kNoPass);
  shown_ =
      scope == scope_of_activity_ || (*tree_)[scope].is_region ? activity_ : LoopActivity::none;
  if (is_collecting_) shown_ = LoopActivity::gc;
  if (lane_->activity.exchange(shown_, std::memory_order_relaxed) != shown_) log_.split(lane_);
}

Marker::Sequel& Marker::sequel_of(ModuleId module) {
  if (std::cmp_greater_equal(module, sequels_.size())) sequels_.resize(tree_->size());
  return sequels_[module];
}

// A tail gets a segment of its own, unless the model has always outlasted this module for certain.
[[gnu::hot]] void Marker::begin_tail(ModuleId ended, uint64_t first_node) {
  if (timed(previous_) != timed(scope())) tail_of_ = ended;
  tail_has_segment_ = tail_of_ != kOutside && sequel_of(ended) != Sequel::same_model;
  if (tail_has_segment_) {
    begin({timed(previous_), phase_}, first_node, Doubt{unmarked(previous_, scope())});
  } else {
    switch_to(previous_, first_node);
  }
}

// The outermost timed module around `module` that does not hold `limit`, and has no boundaries.
ModuleId Marker::unmarked(ModuleId module, ModuleId limit) const {
  ModuleId outermost = kOutside;
  for (ModuleId id = timed(module); !tree_->contains(id, limit); id = timed((*tree_)[id].parent)) {
    if (!(*tree_)[id].has_boundaries) outermost = id;
  }
  return outermost;
}

// A piece of `next` is about to run.
[[gnu::hot]] void Marker::arrive(ModuleId next, ModuleId piece, const Weight* weight) {
  const ModuleId around = scope();
  const bool is_outside_models = around == kOutside || ((*tree_)[around].is_region &&
                                                        (*tree_)[tree_->root_of(around)].is_region);
  if (!is_outside_models || phase_ != kForward || (*tree_)[piece].is_region) {
    settle_tail(next);
    return;
  }
  const Turn turn = calls_.turn_to(piece, weight, *tree_);
  if (tail_of_ != kOutside) {
    settle_tail(next, turn);
  } else if (current_ == Segment{around, kForward}) {
    if (const ModuleId begun = unmarked(next, around); begun != kOutside)
      log_.settle(*lane_, around, {.begun = begun});
  }
}

[[gnu::hot]] void Marker::settle_tail(ModuleId next, Turn turn) {
  if (tail_of_ == kOutside) return;
  const ModuleId shared = turn == Turn::new_call
                              ? scope()
                              : tree_->within(scope(), tree_->common_ancestor(previous_, next));
  // A part ends with its last piece, though the model around it goes on.
  const bool goes_on = shared != scope() && tree_->part_of(shared) == tree_->part_of(previous_);
  Doubt doubt;
  if (turn != Turn::onward || timed(next) != timed(previous_)) {
    const ModuleId limit = turn == Turn::repeat ? scope() : shared;
    doubt = {unmarked(previous_, limit), unmarked(next, limit)};
  }
  Sequel& sequel = sequel_of(std::exchange(tail_of_, kOutside));
  if (sequel != Sequel::other_work_or_doubt)
    sequel = goes_on && doubt == Doubt{} ? Sequel::same_model : Sequel::other_work_or_doubt;
  if (!std::exchange(tail_has_segment_, false)) return;
  current_ = {timed(goes_on ? previous_ : shared), phase_};
  log_.settle(*lane_, current_->owner, doubt);
}

}  // namespace flopwatch::detail
