#pragma once

#include "hooks/tape/entries.h"

namespace flopwatch::detail {

/// Whose autograd nodes one thread has created, as runs of node numbers.
class NodeOwners {
 public:
  /// With more, the older half is forgotten, so that a long step takes at most 12 MiB.
  static constexpr size_t kMaxRuns = size_t{1} << 19U;

  struct Run {
    uint64_t first_node = 0;
    ModuleId owner = kOutside;
    /// The module whose own rule stands for the backward of these nodes, if any.
    ModuleId ruled_by = kOutside;
    /// Its matrix products are the parts of an attention that no fused kernel took.
    bool is_attention = false;
    /// Its first node may stand for many products: it is a custom Function or a TorchScript graph.
    bool is_shared = false;
    /// Those belong to several modules, which `owner` contains.
    bool is_mixed = false;
    /// They are a compiled graph's, whose replay stands for their backward.
    bool is_replayed = false;
  };

  /// Starts a run, which lasts until the next. Returns its number.
  size_t begin(const Run& run) {
    if (!runs_.empty() && runs_.back().first_node >= run.first_node) runs_.pop_back();
    if (runs_.size() == kMaxRuns) forget_older_half();
    runs_.push_back(run);
    return forgotten_ + runs_.size() - 1;
  }

  /// Gives `owner` the nodes from `first_node` on, unless a later run has begun.
  void hand_over(uint64_t first_node, ModuleId owner) {
    if (runs_.empty() || runs_.back().first_node < first_node) {
      const Run last = runs_.empty() ? Run{} : runs_.back();
      begin({first_node, owner, last.ruled_by});
    } else if (runs_.back().first_node == first_node) {
      runs_.back().owner = owner;
    }
  }
  /// Changes to a run that has been forgotten are lost.
  Run& operator[](size_t number) {
    return number < forgotten_ ? unknown() : runs_[number - forgotten_];
  }
  /// The run of `node`. That of an unknown node has no owner, and changes to it are lost.
  Run& find(uint64_t node);
  /// Whether it is unknown only because its step has made too many.
  bool has_lost(uint64_t node) const { return node < lost_below_; }

  void mark_ruled(uint64_t first_node, ModuleId module);

  /// Keeps what has been added since its last call, whose backward may still come.
  void forget_old();
  uint64_t last_begin() const { return runs_.empty() ? 0 : runs_.back().first_node; }
  bool empty() const { return runs_.empty(); }

 private:
  Run& unknown() { return unknown_ = {}; }
  void forget_older_half();
  void forget(size_t count);

  std::vector<Run> runs_;
  size_t forgotten_ = 0;
  size_t older_runs_ = 0;  ///< How many are from the step before.
  size_t last_found_ = 0;
  uint64_t lost_below_ = 0;
  Run unknown_;
};

}  // namespace flopwatch::detail
