#include "hooks/recording.h"

namespace flopwatch::detail {
namespace {

// Recordings and steps are known by number, since another may take an address that has been freed.
constinit std::atomic<uint64_t> serials = 0;

}  // namespace

constinit std::atomic<uint64_t> epoch = 0;

Recording::Recording(Patterns patterns, bool time_all)
    : serial_(++serials),
      modules_(std::move(patterns), time_all),
      weights_(std::make_shared<const WeightMap>()) {}

void Recording::publish_modules() {
  if (step_ == 0) return;
  attributor_.set_tree(modules_.tree());
  segments_->set_tree(modules_.tree());
  ++epoch;
}

TreeBuilder::Attached Recording::attach(const ModuleSpec& root, bool may_replace) {
  const Lock lock(mutex_);
  TreeBuilder::Attached attached = modules_.attach(root, may_replace);
  publish_modules();
  return attached;
}

std::optional<ModuleId> Recording::find(const void* key) {
  const Lock lock(mutex_);
  return modules_.keys()->find(key);
}

std::optional<ModuleId> Recording::region(ModuleId parent, std::string_view name) {
  const Lock lock(mutex_);
  const ModuleId known = modules_.tree()->size();
  const std::optional<ModuleId> id = modules_.region(parent, name);
  if (id >= known) publish_modules();
  return id;
}

void Recording::apply(const WeightSurvey& survey) {
  std::shared_ptr<const WeightMap> old;  // It is freed after the lock.
  const Lock lock(mutex_);
  modules_.apply(survey);
  old = std::exchange(weights_, survey.map);
  publish_modules();
}

SharedTree Recording::tree() {
  const Lock lock(mutex_);
  return modules_.tree();
}

void Recording::add_count(const std::string& name, NamedCount count) {
  const Lock lock(mutex_);
  counts_[name] = std::move(count);
}

std::optional<NamedCount> Recording::count_named(std::string_view name) {
  const Lock lock(mutex_);
  const auto found = counts_.find(name);
  return found == counts_.end() ? std::nullopt : std::optional(found->second);
}

void Recording::keep_postings() {
  const Lock lock(mutex_);
  attributor_.keep_postings();
}

void Recording::divert_to(std::shared_ptr<Capture> capture) {
  const Lock lock(mutex_);
  for (const auto& [thread, track] : tracks_) read(*track);
  if (capture) capture->recording = serial_;
  attributor_.divert_to(std::move(capture));
}

uint64_t Recording::step() {
  const Lock lock(mutex_);
  return step_;
}

void Recording::open(const StepPlan& plan) {
  const Lock lock(mutex_);
  if (step_ != 0) {
    for (const auto& [thread, track] : tracks_) read(*track);
    attributor_.end_step();
  }
  step_ = ++serials;
  settings_ = plan.settings;
  on_join_ = plan.on_join;
  attributor_.begin_step(modules_.tree(), plan.costs);
  segments_->open(step_, plan.listener, modules_.tree());
}

template <typename Condition>
void Recording::move_tracks_if(Condition condition, Tracks& ended) {
  for (auto next = tracks_.begin(); next != tracks_.end();) {
    const auto entry = next++;
    if (condition(entry->second)) ended.insert(tracks_.extract(entry));
  }
}

StepCounts Recording::read_step() {
  Tracks idle;
  const Lock lock(mutex_);
  for (const auto& [thread, track] : tracks_) read(*track);
  move_tracks_if([step = step_](const auto& track) { return track->step != step; }, idle);
  step_ = 0;
  return attributor_.end_step();
}

void Recording::forget_old_nodes() {
  const Lock lock(mutex_);
  attributor_.forget_old_nodes();
  segments_->forget_old_nodes();
}

// What a thread writes after its step has closed is never read.
void Recording::read(Track& track) {
  if (track.step == step_) attributor_.read(track.thread, track.tape);
}

std::shared_ptr<Track> Recording::join(uint64_t thread) {
  Tracks ended;
  std::shared_ptr<Track> track;
  std::shared_ptr<const WeightMap> weights;
  {
    const Lock lock(mutex_);
    if (step_ == 0) return nullptr;
    if (!tracks_.contains(thread)) {
      // A program may start a thread for each call. One that has ended has let go of its track.
      move_tracks_if(
          [step = step_](const auto& each) { return each->step == step && each.use_count() == 1; },
          ended);
      for (const auto& [other, each] : ended) read(*each);
      tracks_[thread] = std::make_shared<Track>(segments_);
    }
    track = tracks_[thread];
    read(*track);  // Its entries refer to the weights that it is about to let go of.
    track->tape.rewind();
    track->settings = settings_;
    track->on_join = on_join_;
    track->thread = thread;
    track->recording = serial_;
    track->tree = modules_.tree();
    track->keys = modules_.keys();
    track->segmenter.set_tree(*track->tree);
    if (std::exchange(track->step, step_) != step_) track->segmenter.begin_step(thread, step_);
    weights = weights_;
  }
  track->weights.use(std::move(weights));
  return track;
}

void Recording::make_room(Track& own) {
  const Lock lock(mutex_);
  read(own);
  own.tape.rewind();
}

void Recording::catch_up(Track& own) {
  const Lock lock(mutex_);
  if (tracks_.size() < 2) return;
  for (const auto& [thread, track] : tracks_) {
    if (track.get() != &own) read(*track);
  }
  read(own);
}

}  // namespace flopwatch::detail
