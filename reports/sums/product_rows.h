// The rows of `products` and `kernels`, for a live run and for the ranks of a job alike.
#pragma once

#include <array>
#include <map>
#include <span>
#include <tuple>

#include "flopwatch/report.h"
#include "reports/sums/terms.h"

namespace flopwatch::detail {

/// The `op` of the row that sums all those without a row of their own. Its other names are empty.
inline constexpr const char* kOtherProducts = "(other)";
/// In the order of the hooks' phases.
inline constexpr std::array<const char*, 4> kPhaseNames = {"forward", "backward", "recompute",
                                                           "optimizer"};

/// Totals over any number of steps and ranks.
struct ProductSums {
  void add(const ProductSums& more);
  /// By which the rows to keep are chosen.
  auto cost() const { return std::pair(std::isnan(ms) ? 0 : ms, flops); }

  absl::int128 flops = 0;
  double calls = 0;
  double bytes = 0;
  double ms_at_peak = 0;  ///< NaN if some product has no known peak.
  // These two are of the steps whose products have times.
  double timed_flops = 0;
  double ms = 0;            ///< NaN if some product had none even there.
  int ranks_with_rest = 0;  ///< Those that list the row, and also have one for the rest.
};

/// Takes all but the `kept` costliest entries out of a map, and passes them to `on_drop`.
template <typename Map, typename OnDrop>
void keep_costliest(Map& map, size_t kept, OnDrop on_drop) {
  if (map.size() <= kept) return;
  std::vector<typename Map::iterator> entries;
  entries.reserve(map.size());
  for (auto entry = map.begin(); entry != map.end(); ++entry) entries.push_back(entry);
  const auto first_dropped = entries.begin() + static_cast<std::ptrdiff_t>(kept);
  std::ranges::nth_element(entries, first_dropped, std::greater(),
                           [](const auto& entry) { return entry->second.cost(); });
  for (const auto& entry : std::span(first_dropped, entries.end())) {
    on_drop(entry->first, entry->second);
    map.erase(entry);
  }
}

class ProductRows {
 public:
  static constexpr size_t kMaxRows = 512;  ///< With the one for the rest.

  /// Only the names and the shape of `product` are read.
  void add(const ProductRecord& product, const ProductSums& sums);
  void add_to_rest(const std::string& phase, const ProductSums& sums) { rest_[phase].add(sums); }
  /// Adds a rank, whose rows are means over so many `steps`.
  void join(std::span<const ProductRecord> products, int64_t steps);
  /// Those that have joined with any rows.
  int ranks() const { return ranks_; }
  /// Whether a rank may have put its share of some row into its row for the rest.
  bool may_lack_calls() const;

  /// As for modules, work is summed over the ranks, and times and calls are their means.
  std::vector<ProductRecord> get(int64_t steps, std::optional<double> peak_gbs) &&;

 private:
  /// The phase, the module, the op, the shape and the dtype.
  using Key = std::tuple<std::string, std::string, std::string, std::vector<int64_t>, std::string>;

  std::map<Key, ProductSums> rows_;
  std::map<std::string, ProductSums> rest_;  ///< By phase.
  int ranks_with_rest_ = 0;
  int ranks_ = 0;
};

/// Gives one rank's rows the floors of another peak, and the order that follows from those.
void set_floors(std::vector<ProductRecord>& products, double peak_tflops,
                std::optional<double> peak_gbs);

struct KernelSums {
  double cost() const { return ms; }

  double calls = 0;
  double ms = 0;
};

class KernelRows {
 public:
  static constexpr size_t kMaxRows = 32;

  void add(const std::string& name, const KernelSums& sums);
  /// Adds a rank. One that lists no kernels has not traced any, and enters no mean.
  void join(std::span<const KernelRecord> kernels);
  /// `steps` is 1 for rows that have been joined.
  std::vector<KernelRecord> get(int64_t steps = 1) &&;

 private:
  std::map<std::string, KernelSums> rows_;
  int ranks_ = 0;
};

}  // namespace flopwatch::detail
