#include "hooks/modules/weight_index.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace flopwatch::detail {
namespace {

int8_t gpu_of(const c10::TensorImpl& weight) {
  const c10::Storage& storage = weight.unsafe_storage();
  return storage && storage.device_type() == c10::kCUDA ? storage.device().index() : int8_t{-1};
}

void add_parameter(WeightSurvey::Module& module, const c10::TensorImpl& weight, int64_t size) {
  module.parameters += size;
  if (module.dtype == kNoDtype) module.dtype = dtype_of(weight.dtype().toScalarType());
  if (module.gpu < 0) module.gpu = gpu_of(weight);
}

}  // namespace

WeightIndex::Sighting WeightIndex::sight(const c10::TensorImpl& weight) {
  return {&weight, address_of(weight),
          weight.has_symbolic_sizes_strides() ? 0 : weight.numel_default(), weight.requires_grad()};
}

void WeightIndex::watch(std::vector<WatchedModule> modules) {
  for (WatchedModule& module : modules) watched_.push_back({std::move(module)});
  is_surveyed_ = false;
}

void WeightIndex::forget_in(ModuleId root, const ModuleTree& tree) {
  std::erase_if(watched_, [&](const Watched& module) { return tree.root_of(module.id) == root; });
  std::erase_if(dead_, [&](ModuleId id) { return tree.root_of(id) == root; });
  is_surveyed_ = false;
}

bool WeightIndex::has_changed(bool thorough) {
  if (!is_surveyed_) return true;
  const size_t stride = thorough ? 1 : std::clamp<size_t>(watched_.size() / 16, 1, 16);
  for (size_t i = checks_++ % stride; i < watched_.size(); i += stride) {
    if (has_changed(watched_[i])) return true;
  }
  return false;
}

bool WeightIndex::has_changed(const Watched& module) const {
  size_t next = module.first_sighting;
  bool changed = false;
  module.handle->visit_weights([&](const c10::TensorImpl& weight, bool /*is_parameter*/) {
    changed = changed || next == module.end_of_sightings || sightings_[next++] != sight(weight);
  });
  return changed || next != module.end_of_sightings;
}

void WeightIndex::note_device(const c10::TensorImpl& weight, bool is_parameter) {
  const c10::Storage& storage = weight.unsafe_storage();
  const bool on_accelerator = !device_.is_cpu() && !device_.is_meta();
  if (!on_accelerator && storage.device_type() != c10::kCPU) device_ = storage.device();
  if (const int8_t gpu = gpu_of(weight); gpu >= 0 && is_parameter) gpus_.set(gpu);
  has_real_parameters_ |= is_parameter && storage.device_type() != c10::kMeta;
}

WeightSurvey WeightIndex::survey(const ModuleTree& tree) {
  std::erase_if(watched_, [this](const Watched& module) {
    if (module.life->is_alive()) return false;
    dead_.push_back(module.id);
    return true;
  });
  is_surveyed_ = false;  // A handle may throw.
  sightings_.clear();
  device_ = c10::kCPU;
  gpus_.reset();
  has_real_parameters_ = false;

  const auto map = std::make_shared<WeightMap>();
  WeightSurvey survey{map, {}};
  absl::flat_hash_set<std::pair<ModuleId, const void*>> counted;
  for (Watched& module : watched_) {
    for (ModuleId id = module.id; id != kOutside && !survey.modules.find(id); id = tree[id].parent)
      survey.modules[id] = {};
    module.first_sighting = sightings_.size();
    module.handle->visit_weights([&](const c10::TensorImpl& weight, bool is_parameter) {
      const Sighting& sighting = sightings_.emplace_back(sight(weight));
      if (sighting.address.storage && sighting.elements > 0) {
        map->add(module.id, weight, is_parameter);
        note_device(weight, is_parameter);
      }
      survey.modules[module.id].has_frozen_weights |= is_parameter && !sighting.is_trained;
      if (!is_parameter) return;
      const int64_t size = module.handle->true_size_of(weight).value_or(sighting.elements);
      for (ModuleId id = module.id; id != kOutside; id = tree[id].parent)
        add_parameter(survey.modules[id], weight, counted.emplace(id, &weight).second ? size : 0);
    });
    module.end_of_sightings = sightings_.size();
    for (const void* packed : module.handle->packed_weights()) map->add_packed(module.id, {packed});
    survey.modules[module.id].parameters += module.handle->unseen_parameters();
  }
  std::erase_if(dead_, [&](ModuleId id) { return !survey.modules.find(id); });
  for (const ModuleId id : dead_) survey.modules[id].has_died = true;
  is_surveyed_ = true;
  return survey;
}

}  // namespace flopwatch::detail
