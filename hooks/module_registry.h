#pragma once

#include <map>

#include "common/mutex.h"
#include "hooks/modules/tree_builder.h"

namespace flopwatch::detail {

class GraphCall;

/// What a scope of some name charges, in place of the work inside it.
struct NamedCount {
  std::shared_ptr<GraphCall> call;  ///< Its address is the key of the module that is charged.
  int8_t gpu = -1;
};

/// One profiler's modules and weights, which its steps and its captures share. Thread-safe. They
/// may change during a step too.
class ModuleRegistry {
 public:
  /// None of these changes once it has been handed out.
  struct View {
    SharedTree tree;
    std::shared_ptr<const ModuleKeys> keys;
    std::shared_ptr<const WeightMap> weights;
  };

  ModuleRegistry(Patterns patterns, bool time_all) : builder_(std::move(patterns), time_all) {}

  // These are TreeBuilder's.
  TreeBuilder::Attached attach(const ModuleSpec& root, bool may_replace);
  std::optional<ModuleId> find(const void* key);
  bool has(std::string_view path);
  std::optional<ModuleId> region(ModuleId parent, std::string_view name);
  void apply(const WeightSurvey& survey);
  SharedTree tree();
  View view();

  void add_count(const std::string& name, NamedCount count);
  std::optional<NamedCount> count_named(std::string_view name);

 private:
  // No other lock is taken under it. No weight map is freed under it either, as letting go of a
  // storage may take Python's lock.
  Mutex mutex_;
  TreeBuilder builder_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const WeightMap> weights_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<const WeightMap>();
  std::map<std::string, NamedCount, std::less<>> counts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace flopwatch::detail
