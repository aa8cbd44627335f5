// What CUPTI's records of a step say about products that the hooks may not have seen.
#pragma once

#include <map>
#include <string>

#include "hooks/face.h"

namespace flopwatch::detail {

struct KernelUse {
  void add(const KernelUse& more) {
    calls += more.calls;
    ms += more.ms;
  }

  int64_t calls = 0;
  double ms = 0;
};

struct KernelAudit {
  /// A product-like kernel outside every counted call. A module's rule or the replay of a compiled
  /// backward may still stand for it.
  struct Suspect {
    std::string name;
    ModuleId owner;  ///< Of the segment that launched it.
    Phase phase;

    auto operator<=>(const Suspect&) const = default;
  };
  /// Further ones are left out.
  static constexpr size_t kMaxSuspects = 1024;

  void add(const Suspect& suspect, const KernelUse& use) {
    if (suspects.size() < kMaxSuspects || suspects.contains(suspect)) suspects[suspect].add(use);
  }
  void add(const KernelAudit& more) {
    for (const auto& [suspect, use] : more.suspects) add(suspect, use);
  }

  std::map<Suspect, KernelUse> suspects;
};

}  // namespace flopwatch::detail
