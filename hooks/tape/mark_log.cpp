#include "hooks/tape/mark_log.h"

#include <algorithm>

namespace flopwatch::detail {

void MarkLog::open(uint64_t step, MarkListener& listener, SharedTree tree) {
  const Lock lock(mutex_);
  step_ = step;
  listener_ = &listener;
  tree_ = std::move(tree);
  segments_ = 0;
  opener_ = std::this_thread::get_id();
}

void MarkLog::set_tree(SharedTree tree) {
  const Lock lock(mutex_);
  tree_ = std::move(tree);
}

void MarkLog::close() {
  const Lock lock(mutex_);
  for (auto& [id, thread] : threads_) {
    end_tail(thread);
    thread.lane.reset();
    thread.open.reset();
    thread.passes.clear();
    thread.place = {};
  }
  step_ = 0;
  listener_ = nullptr;
}

void MarkLog::forget_old_nodes() {
  const Lock lock(mutex_);
  for (auto& [id, thread] : threads_) thread.nodes.forget_old();
  absl::erase_if(threads_, [](const auto& entry) { return entry.second.nodes.empty(); });
}

MarkLog::Thread* MarkLog::find(const Lane& lane) {
  return lane.step == step_ ? &threads_[lane.thread] : nullptr;
}

void MarkLog::begin(Thread& thread, const Segment& segment, bool on_its_thread) {
  end_tail(thread);
  thread.place.segment = segment;
  tell_timer(thread, on_its_thread);
}

void MarkLog::tell_timer(Thread& thread, bool on_its_thread) {
  Segment segment = thread.place.segment;
  segment.activity = thread.lane->activity.load(std::memory_order_relaxed);
  if (segment.phase == kForward) {
    if (thread.lane->home != opener_) segment.activity = LoopActivity::aside;
  } else if (segment.activity != LoopActivity::gc) {
    segment.activity = LoopActivity::none;  // A backward pass lies inside any activity around it.
  }
  listener_->begin_segment({*tree_, segment, segments_, thread.open, on_its_thread});
  thread.open = segments_++;
}

void MarkLog::split(const std::shared_ptr<Lane>& lane) {
  const Lock lock(mutex_);
  Thread* thread = find(*lane);
  if (!thread) return;
  if (!thread->lane) thread->lane = lane;
  tell_timer(*thread, /*on_its_thread=*/true);
}

void MarkLog::cut(const std::shared_ptr<Lane>& lane, const Segment& segment) {
  const Lock lock(mutex_);
  Thread* thread = find(*lane);
  if (!thread) return;
  if (!thread->lane) thread->lane = lane;
  begin(*thread, segment, /*on_its_thread=*/true);
}

void MarkLog::note_graph(const Lane& lane, bool is_inside) {
  const Lock lock(mutex_);
  if (find(lane)) listener_->note_graph(is_inside);
}

void MarkLog::vouch(const Lane& lane, std::optional<ModuleId> ruled) {
  const Lock lock(mutex_);
  const Thread* thread = find(lane);
  if (!thread) return;
  if (ruled) {
    listener_->vouch_for_module(*ruled);
  } else if (thread->open || lane.home == opener_) {
    listener_->vouch_for_segment(thread->open);
  }
}

void MarkLog::begin(const std::shared_ptr<Lane>& lane, const Segment& segment,
                       uint64_t first_node, std::optional<Doubt> tail) {
  const Lock lock(mutex_);
  Thread* thread = find(*lane);
  if (!thread) return;
  if (!thread->lane) thread->lane = lane;
  begin(*thread, segment, /*on_its_thread=*/true);
  thread->tail = tail;
  thread->newest_run = thread->nodes.begin({first_node, segment.owner});
  thread->has_cut_in_backward = segment.phase == kBackward;
  // A pass that has thrown never ends.
  if (segment.phase == kForward) thread->passes.clear();
}

void MarkLog::settle(Thread& thread, ModuleId owner, Doubt doubt) {
  ModuleId& known = thread.place.segment.owner;
  const bool changes = std::exchange(thread.tail, std::nullopt) && owner != known;
  if (changes) known = thread.nodes[thread.newest_run].owner = owner;
  if (thread.open && (changes || doubt != Doubt{})) listener_->reassign(*thread.open, known, doubt);
}

void MarkLog::settle(const Lane& lane, ModuleId owner, Doubt doubt) {
  const Lock lock(mutex_);
  if (Thread* thread = find(lane)) settle(*thread, owner, doubt);
}

void MarkLog::end_tail(Thread& thread) {
  if (thread.tail)
    settle(thread, thread.lane->scope_owner.load(std::memory_order_relaxed), *thread.tail);
}

NodeOwners::Run MarkLog::find(const Position& at) {
  const Lock lock(mutex_);
  const auto creator = threads_.find(at.node_thread);
  return creator == threads_.end() ? NodeOwners::Run{} : creator->second.nodes.find(at.node);
}

void MarkLog::interrupt(Thread& thread, const Place& place) {
  if (!thread.open || thread.place.segment != place.segment || thread.tail)
    begin(thread, place.segment, thread.lane->home == std::this_thread::get_id());
  thread.place = place;
  thread.lane->was_interrupted.store(true, std::memory_order_relaxed);
}

bool MarkLog::begin_pass(const std::shared_ptr<Lane>& lane, const Position& at,
                            const Place& interrupted, bool caller_waits) {
  const Lock lock(mutex_);
  Thread* thread = find(*lane);
  if (!thread || std::ranges::count(thread->passes, at.pass, &Pass::id) > 0) return false;
  if (!thread->lane) thread->lane = lane;
  thread->passes.push_back({at.pass, interrupted});

  // Otherwise the time of the whole pass would also go to the segment that `backward()` is called
  // in.
  const auto found = caller_waits ? threads_.find(at.node_thread) : threads_.end();
  if (found != threads_.end() && found->second.open && found->second.passes.empty()) {
    Thread& caller = found->second;
    caller.passes.push_back({at.pass, {{caller.lane->scope_owner, kForward}}});
    interrupt(caller, {{kOutside, kBackward}, at.pass});
  }
  return true;
}

void MarkLog::end_pass(int pass) {
  const Lock lock(mutex_);
  for (auto& [id, thread] : threads_) {
    const auto found = std::ranges::find(thread.passes, pass, &Pass::id);
    if (found == thread.passes.end()) continue;
    // The nodes that the thread makes next are not those of the pass's last segment.
    if (thread.has_cut_in_backward)
      thread.nodes[thread.newest_run].owner = found->interrupted.segment.owner;
    interrupt(thread, found->interrupted);
    thread.passes.erase(found, thread.passes.end());
  }
}

MarkLog::Place MarkLog::resume(Lane& lane) {
  const Lock lock(mutex_);
  lane.was_interrupted.store(false, std::memory_order_relaxed);
  const Thread* thread = find(lane);
  return thread ? thread->place : Place{};
}

}  // namespace flopwatch::detail
