#include "hooks/ownership/product_log.h"

#include <algorithm>
#include <string_view>
#include <tuple>

namespace flopwatch::detail {
namespace {

int64_t saturated_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

auto identity_of_use(const ProductUse& use) {
  return std::tuple(use.owner, use.phase, use.dtype, use.clocked, use.shape,
                    std::string_view(use.op));
}

}  // namespace

// What is taken back is a fused loss, which ran a moment ago.
bool ProductLog::take_back(const ProductUse& use) {
  constexpr std::ptrdiff_t kLookBack = 4096;
  const auto end = uses_.rbegin() + std::min(std::ssize(uses_), kLookBack);
  const auto found = std::find_if(uses_.rbegin(), end, [&](const ProductUse& each) {
    return each.began == use.began && each.flops == -use.flops && each.calls == -use.calls &&
           identity_of_use(each) == identity_of_use(use);
  });
  if (found == end) return false;
  uses_.erase(std::next(found).base());
  return true;
}

void ProductLog::add_up_alike() {
  std::ranges::sort(uses_, {}, identity_of_use);
  size_t last = 0;
  for (size_t i = 1; i < uses_.size(); ++i) {
    const ProductUse& use = uses_[i];
    ProductUse& sum = uses_[last];
    if (identity_of_use(use) != identity_of_use(sum)) {
      uses_[++last] = use;
      continue;
    }
    sum.calls += use.calls;
    sum.flops = saturated_sum(sum.flops, use.flops);
    sum.bytes = saturated_sum(sum.bytes, use.bytes);
    sum.ms_at_peak += use.ms_at_peak;
    sum.ticks += use.ticks;
    sum.ms += use.ms;
  }
  uses_.resize(last + 1);
}

void ProductLog::fold() {
  add_up_alike();
  if (uses_.size() <= kMostApart / 2) return;
  for (ProductUse& use : uses_) std::tie(use.op, use.shape) = std::pair("", kNoShape);
  add_up_alike();
  if (uses_.size() <= kMostApart / 2) return;
  // No module can be given the time of these any more.
  for (ProductUse& use : uses_) std::tie(use.owner, use.clocked) = std::pair(kOutside, Clocked::no);
  add_up_alike();
}

void add_call(Arithmetic& sum, const Arithmetic& more) {
  sum.flops = saturated_sum(sum.flops, more.flops);  // The ledger refuses the largest, and warns.
  sum.bytes = saturated_sum(sum.bytes, more.bytes);
  sum.calls += more.calls;
  sum.ended += more.ended - more.began;
  if (sum.clocked != more.clocked) sum.clocked = Clocked::no;
}

Arithmetic in_graph(Arithmetic work, int64_t runs) {
  if (__builtin_mul_overflow(work.bytes, runs, &work.bytes)) work.bytes = INT64_MAX;
  work.calls *= runs;
  work.clocked = Clocked::in_graph;
  work.began = work.ended = 0;
  return work;
}

}  // namespace flopwatch::detail
