#include "profiler/cupti/audit.h"

#include <absl/container/flat_hash_set.h>

namespace flopwatch::detail::cupti {
namespace {

using OwnerAndPhase = std::pair<ModuleId, Phase>;

OwnerAndPhase owner_and_phase(const HostStep& step, std::optional<size_t> index) {
  const Segment segment = index ? step.segments[*index].segment : Segment{};
  return {segment.owner, segment.phase};
}

// A thread without the step's id may be in a counted op that began before the step, and has
// therefore not marked its launches.
bool is_suspect(const Launched& item, const HostStep& step) {
  return item.product_name && !item.is_from_graph &&
         (item.id & (kInCountedCall | kInCompiledGraph)) == 0 && item.id >> 32U == step.serial;
}

}  // namespace

KernelAudit audit_kernels(const HostStep& step, std::span<const Launched> work) {
  KernelAudit audit;
  audit.ruled_modules = step.ruled_modules;
  if (!step.has_segments) return audit;

  // A call may span several segments, so what vouches for one vouches for all that are like it.
  absl::flat_hash_set<OwnerAndPhase> vouched;
  if (step.is_start_vouched) vouched.insert(owner_and_phase(step, std::nullopt));
  for (size_t i = 0; i < step.segments.size(); ++i) {
    if (step.segments[i].is_vouched) vouched.insert(owner_and_phase(step, i));
  }
  for (const Launched& item : work) {
    if (!is_suspect(item, step)) continue;
    const auto [owner, phase] = owner_and_phase(step, segment_of(item, step));
    if (vouched.contains({owner, phase})) continue;
    audit.add({*item.product_name, owner, phase},
              {1, static_cast<double>(item.end - item.start) / 1e6});
  }
  return audit;
}

}  // namespace flopwatch::detail::cupti
