// What one profiler's threads record into: its modules, a tape for each thread, and their reader.
#pragma once

#include <atomic>
#include <map>

#include "hooks/attribution/attributor.h"
#include "hooks/modules/tree_builder.h"
#include "hooks/mutex.h"
#include "hooks/tape/segmenter.h"

namespace flopwatch::detail {

struct Settings {
  Masking masking = Masking::dense;
  bool elementwise = false;
  bool count_fake = false;       ///< Fake tensors are the caller's own and not a compiler's.
  bool skip_meta = false;        ///< Meta tensors only try out shapes.
  bool doubts_meta = false;      ///< They do in any step that has real products too.
  bool follows_weights = false;  ///< Some module has no boundaries, so every read of one matters.
  bool samples_masks = false;    ///< What `Masking::mask` would leave out is added up too.
  bool is_replay = false;        ///< Of a compiled graph, on fake tensors.

  bool operator==(const Settings&) const = default;
};

/// What a step is opened with. The references must last until it closes. Where a step is cut into
/// stretches, each is a step to the hooks.
struct StepPlan {
  SegmentListener& listener;
  const PeakCosts& costs;
  Settings settings;
  void (*on_join)() = nullptr;  ///< Each thread runs it before its first work in the step.
  bool gives_way =
      false;  ///< Another step may open meanwhile, and has the threads until it closes.
};

/// Rises whenever a step opens or closes, or its modules change. A thread that finds it unchanged
/// goes on with what it has, and needs no lock.
extern std::atomic<uint64_t> epoch;

/// One thread's part in a recording. Only that thread uses it, apart from the reading of its tape.
/// It owns all that it refers to, so a step may close while the thread is still writing.
struct Track {
  explicit Track(std::shared_ptr<SegmentLog> segment_log)
      : segmenter(*segment_log), log(std::move(segment_log)) {}

  Settings settings;
  Tape tape;
  Segmenter segmenter;
  ThreadWeights weights;
  std::shared_ptr<const ModuleKeys> keys;
  SharedTree tree;
  uint64_t step = 0;  ///< No other step in the process has this number.
  uint64_t thread = 0;
  uint64_t recording = 0;  ///< Its serial number.
  std::shared_ptr<SegmentLog> log;
  void (*on_join)() = nullptr;
};

/// What a scope of some name charges, in place of the work inside it.
struct NamedCount {
  std::shared_ptr<GraphCall> call;  ///< Its address is the key of the module that is charged.
  int8_t gpu = -1;
};

/// Thread-safe. It holds nothing of Python's, so any thread may be the last to own it.
class Recording {
 public:
  Recording(Patterns patterns, bool time_all);

  // These are TreeBuilder's, and may be called during a step too.
  TreeBuilder::Attached attach(const ModuleSpec& root, bool may_replace);
  std::optional<ModuleId> find(const void* key);
  std::optional<ModuleId> region(ModuleId parent, std::string_view name);
  void apply(const WeightSurvey& survey);
  SharedTree tree();

  void add_count(const std::string& name, NamedCount count);
  std::optional<NamedCount> count_named(std::string_view name);

  void keep_postings();
  /// What the threads do from now on belongs to `capture`, and to no step. Null ends that.
  void divert_to(std::shared_ptr<Capture> capture);
  /// It ends any step that a capture has opened for itself.
  void open(const StepPlan& plan);
  /// 0 while none is open.
  uint64_t step();
  /// From now on the listener is left alone. It waits for no thread.
  void close() { segments_->close(); }
  /// After `close`: reads the tapes as far as they are written.
  StepCounts read_step();
  /// Forgets the autograd nodes that were there at its last call. The newer ones may have their
  /// backward still to come.
  void forget_old_nodes();

  /// The calling thread's track, made or brought up to date. Null if no step is open.
  std::shared_ptr<Track> join(uint64_t thread);
  /// Reads the tape of the calling thread, which may then start from its beginning.
  void make_room(Track& own);
  /// Reads the other threads' tapes and then the caller's, which ends with a `PassBegan`.
  void catch_up(Track& own);

 private:
  using Tracks = absl::flat_hash_map<uint64_t, std::shared_ptr<Track>>;

  void read(Track& track) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename Condition>
  void move_tracks_if(Condition condition, Tracks& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void publish_modules() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t serial_;
  const std::shared_ptr<SegmentLog> segments_ = std::make_shared<SegmentLog>();

  // Taken before the segment log's. No weight map is freed under it, as letting go of a storage may
  // take Python's lock.
  Mutex mutex_;
  TreeBuilder modules_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const WeightMap> weights_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, NamedCount, std::less<>> counts_ ABSL_GUARDED_BY(mutex_);
  Attributor attributor_ ABSL_GUARDED_BY(mutex_);
  Tracks tracks_ ABSL_GUARDED_BY(mutex_);
  uint64_t step_ ABSL_GUARDED_BY(mutex_) = 0;  // 0 while none is open.
  Settings settings_ ABSL_GUARDED_BY(mutex_);
  void (*on_join_)() ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace flopwatch::detail
