#pragma once

#include <absl/container/flat_hash_map.h>

#include "profiler/timers/timer.h"
#include "reports/sums/product_rows.h"

namespace flopwatch::detail {

/// All blocks do the same, so they share a name, with `*` for each index.
std::string path_without_indices(const ModuleTree& tree, ModuleId module);

/// A run's products by shape, and its other kernels. When it is full, the cheaper half of its rows
/// go to the rest for good, so new shapes in every step do not make it grow, and a row has all its
/// calls.
class ProductTable {
 public:
  /// The times stand for `weight` steps.
  void add(const StepCounts& counts, const ProductTimes& times, int64_t weight);
  /// Sets `products` and `kernels`. The report has its summary already.
  void fill(Report& report, const ModuleTree& tree) const;

 private:
  struct Key {
    const char* op;
    Shape shape;
    ModuleId module;  ///< The first that was seen of those that share its name.
    Phase phase;
    Dtype dtype;

    bool operator==(const Key&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const Key& key) {  // NOLINT(readability-identifier-naming)
      const uint64_t place = (static_cast<uint64_t>(key.module) << 16U) |
                             (uint64_t{key.phase} << 8U) | uint64_t{key.dtype};
      return Hash::combine(std::move(hash), reinterpret_cast<uintptr_t>(key.op), place,
                           key.shape[0], key.shape[1], key.shape[2], key.shape[3]);
    }
  };

  std::vector<bool>::reference is_dropped(const Key& key);
  ModuleId first_like(ModuleId module, const ModuleTree& tree);
  ProductSums& sums_for(const ProductUse& use, const ModuleTree& tree);

  absl::flat_hash_map<Key, ProductSums> rows_;
  std::array<ProductSums, kPhases> rest_ = {};
  std::vector<bool> dropped_;  ///< By a key's hash, so it may also turn away a row that is new.
  bool has_folded_products_ = false;  ///< One step had too many shapes to keep them apart.
  std::vector<ModuleId> first_like_;  ///< By module; negative until it has run a product.
  absl::flat_hash_map<std::string, ModuleId> first_by_name_;
  /// The number of names has a bound.
  absl::flat_hash_map<const std::string*, KernelUse> kernels_;
  int64_t measured_steps_ = 0;
};

}  // namespace flopwatch::detail
