// Sorts steps by the models that ran and by their size, so that like can be compared with like.
#pragma once

#include <compare>
#include <map>

#include "reports/sums/stand_ins.h"
#include "reports/sums/sums.h"

namespace flopwatch::detail {

/// The names of some models, in a form that can be sent as bytes.
class ModelNames {
 public:
  ModelNames() = default;
  /// If they are very many, "..." stands for the last.
  explicit ModelNames(std::vector<std::string_view> names);
  /// Those with products in the step, and parts in place of their wrapper.
  static ModelNames of(const StepRecord& step);
  static ModelNames others();

  std::vector<std::string> get() const;
  auto operator<=>(const ModelNames& other) const { return text() <=> other.text(); }
  bool operator==(const ModelNames& other) const { return text() == other.text(); }

 private:
  std::string_view text() const { return {text_.data(), size_}; }

  std::array<char, 254> text_ = {};  ///< Each name ends in a null.
  uint16_t size_ = 0;
};

/// Coarseness 0 tells every size apart. At 1 a bin is an eighth of an octave, and each step up
/// joins two bins, so all runs have the same ones.
int64_t bin_of(int64_t flops, int coarseness);
inline constexpr int kOctaveBins = 4;

/// A `T` for each group of like steps, of which there are at most `kMost`. Where groups have to be
/// joined, one `T` must `add` the other.
template <typename T>
class ByGroup {
 public:
  static constexpr size_t kMost = 16;

  /// It is valid until the next call.
  T& of(const ModelNames& models, int64_t forward_flops) {
    auto named = std::ranges::find(names_, models);
    if (named == names_.end() && names_.size() == kMost) {
      --named;
    } else if (named == names_.end()) {
      named = names_.insert(named, names_.size() + 1 < kMost ? models : ModelNames::others());
    }
    const auto place = static_cast<size_t>(named - names_.begin());
    for (;; coarsen()) {
      const auto [group, is_new] = groups_.try_emplace({place, bin_of(forward_flops, coarseness_)});
      if (is_new) group->second.first_flops = forward_flops;
      if (groups_.size() <= kMost) return group->second.content;
    }
  }

  /// Calls `visit(models, content)`, for the groups of the same models by their size.
  void for_each(auto&& visit) const {
    for (const auto& [key, group] : groups_) visit(names_[key.first], group.content);
  }

 private:
  struct Group {
    int64_t first_flops = 0;
    T content = {};
  };

  void coarsen() {
    ++coarseness_;
    for (const auto& [key, group] : std::exchange(groups_, {})) {
      const auto [wider, is_new] =
          groups_.try_emplace({key.first, bin_of(group.first_flops, coarseness_)}, group);
      if (!is_new) wider->second.content.add(group.content);
    }
  }

  std::vector<ModelNames> names_;  ///< The last of `kMost` stands for all further sets of models.
  std::map<std::pair<size_t, int64_t>, Group> groups_;
  int coarseness_ = 0;
};

class StepGroups {
 public:
  void add(const ModelNames& models, const Sums& step);
  /// See Sums::add_detail.
  void add_detail(const ModelNames& models, const Sums& step);
  /// Of all steps. The detailed ones stand for their groups, so each has its true share.
  Sums total() const;
  /// By their models, and then by size.
  std::vector<StepGroup> get() const;

 private:
  struct Group {
    void add(const Group& later);

    Sums sums = {};
    Spread time_ms = {};
    Spread wall_ms = {};
    StandIns stand_ins = {};
    Sums last_detailed = {};
  };

  ByGroup<Group> groups_;
};

}  // namespace flopwatch::detail
