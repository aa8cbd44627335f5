#include "profiler/cupti/audit.h"

namespace flopwatch::detail::cupti {
namespace {

// A thread without the step's id may be in a counted op that began before the step, and has
// therefore not marked its launches.
bool is_suspect(const Launched& item, const HostStep& step) {
  return item.product_name && !item.is_from_graph &&
         (item.id & (kInCountedCall | kInCompiledGraph)) == 0 && item.id >> 32U == step.serial;
}

}  // namespace

KernelAudit audit_kernels(const HostStep& step, std::span<const Launched> work) {
  KernelAudit audit;
  if (!step.has_segments) return audit;
  for (const Launched& item : work) {
    if (!is_suspect(item, step)) continue;
    const std::optional<size_t> index = segment_of(item, step);
    const Segment segment = index ? step.segments[*index].segment : Segment{};
    audit.add({*item.product_name, segment.owner, segment.phase},
              {1, static_cast<double>(item.end - item.start) / 1e6});
  }
  return audit;
}

}  // namespace flopwatch::detail::cupti
