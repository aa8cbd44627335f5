#include "profiler/marking/usual_calls.h"

#include <algorithm>
#include <vector>

namespace flopwatch::detail {
namespace {

constexpr size_t kRemembered = 16;
constexpr size_t kNeighbours = UsualCalls::kLookAhead + 1;

int64_t count_in(const Calls& calls, ModuleId entry) {
  const auto found = calls.find(entry);
  return found == calls.end() ? 0 : found->second;
}

}  // namespace

bool UsualCalls::are_usual(const Calls& calls) const {
  return std::ranges::all_of(calls, [&](const auto& each) {
    return !kept_.empty() && each.second <= count_in(kept_.front(), each.first);
  });
}

int64_t UsualCalls::kept_of(ModuleId entry, int64_t calls,
                            std::span<const Calls> next_steps) const {
  std::vector<int64_t> counts;
  for (const Calls& step : next_steps) counts.push_back(count_in(step, entry));
  for (const Calls& step : kept_) counts.push_back(count_in(step, entry));
  if (counts.empty()) return calls;

  // One of the neighbours may evaluate too, so the median decides.
  const auto nearest = std::span(counts).first(std::min(counts.size(), kNeighbours));
  std::ranges::sort(nearest);
  const int64_t usual = nearest[(nearest.size() - 1) / 2];

  // A rollout, or an encoder that works in tiles, makes another number of calls in each step.
  std::erase_if(counts, [&](int64_t count) { return count == 0 || count > 4 * usual; });
  if (counts.empty()) return 0;
  const bool varies = 2 * std::ranges::count(counts, usual) <= std::ssize(counts);
  if (varies && calls <= 2 * std::ranges::max(counts)) return calls;
  // A step that is shorter now and then, as at the end of an epoch, makes no room for more calls.
  const auto has_as_many = [&](const Calls& step) { return count_in(step, entry) == calls; };
  return calls <= 2 * usual && std::ranges::any_of(kept_, has_as_many) ? calls
                                                                       : std::min(calls, usual);
}

Calls UsualCalls::keep(const Calls& calls, std::span<const Calls> next_steps) {
  Calls kept = calls;
  if (!are_usual(calls)) {
    for (auto& [entry, count] : kept) count = kept_of(entry, count, next_steps);
  }
  if (kept_.size() == kRemembered) kept_.pop_back();
  return kept_.emplace_front(std::move(kept));
}

}  // namespace flopwatch::detail
