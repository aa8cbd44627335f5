#include "hooks/ownership/fused_phases.h"

#include <algorithm>
#include <ranges>

namespace flopwatch::detail {
namespace {

// The bits of a matrix product's two factors, without its bias.
constexpr uint8_t kFactors = 0b11;

struct Matrices {
  explicit Matrices(const tape::Product& product)
      : rows(product.work.shape[0]), inner(product.work.shape[1]), columns(product.work.shape[2]) {}

  int64_t rows;
  int64_t inner;
  int64_t columns;
};

bool is_plain_product(const tape::Product& product) {
  const Arithmetic& work = product.work;
  return work.kind == Kind::matmul && !work.open && work.shape[2] >= 0 && work.shape[3] < 0;
}

bool lie_alike(const tape::Product& a, const tape::Product& b) {
  return (a.transposed & kFactors) == (b.transposed & kFactors);
}

bool is_same_weight(const tape::Product& a, const tape::Product& b) {
  return a.weight && a.weight == b.weight;
}

// The gradient of the input reads the weight from its other side, and that of the weight sums over
// the rows.
bool is_gradient_of(const tape::Product& gradient, const tape::Product& product) {
  if (!is_plain_product(gradient) || !is_plain_product(product) ||
      gradient.work.flops != product.work.flops ||
      (gradient.work.shape == product.work.shape && lie_alike(gradient, product)))
    return false;
  const Matrices own(gradient);
  const Matrices other(product);
  const bool reads_weight =
      is_same_weight(gradient, product) || gradient.operands[0] == product.operands[0];
  return (reads_weight && own.inner == other.columns) ||
         (own.inner == other.rows &&
          std::minmax(own.rows, own.columns) == std::minmax(other.inner, other.columns));
}

}  // namespace

Repeat repeats_forward(const tape::Product& product, ForwardOfNode forward) {
  if (!is_plain_product(product)) return Repeat::no;
  bool are_all_alike = true;  // As the tiles of one product are.
  bool has_its_shape = false;
  bool applies_weight_alike = false;
  bool applies_weight_otherwise = false;
  for (const SharedProduct* each : forward) {
    const tape::Product& earlier = each->product;
    if (!is_plain_product(earlier)) continue;
    // Any other operand has been freed since, and its address may be another tensor's now.
    const bool has_same_inputs = (earlier.trained & kFactors) == kFactors &&
                                 earlier.operands[0] == product.operands[0] &&
                                 earlier.operands[1] == product.operands[1];
    const bool is_alike =
        lie_alike(earlier, product) && Matrices(earlier).inner == Matrices(product).inner;
    const bool is_of_same_shape = is_alike && earlier.work.shape == product.work.shape;
    if (has_same_inputs && is_of_same_shape) return Repeat::yes;
    are_all_alike &= is_alike;
    has_its_shape |= is_of_same_shape;
    if (is_same_weight(earlier, product))
      (is_alike ? applies_weight_alike : applies_weight_otherwise) = true;
  }
  // The input may be a fresh cast or another piece. If forward has used the weight from both
  // sides, as tied layers do, then a gradient looks like a repeat. So may that of a square weight.
  if (applies_weight_alike && !applies_weight_otherwise)
    return Matrices(product).inner == Matrices(product).columns ? Repeat::if_loss : Repeat::yes;
  // The weight is not known if it has been gathered from shards, or is not attached.
  return are_all_alike && has_its_shape ? Repeat::if_loss : Repeat::no;
}

std::optional<ModuleId> Reruns::match_forward(const tape::Product& product, ForwardOfNode forward) {
  const auto is_same = [&](const SharedProduct* each) {
    const tape::Product& earlier = each->product;
    return earlier.weight == product.weight && earlier.work.flops == product.work.flops &&
           earlier.work.shape == product.work.shape && lie_alike(earlier, product) &&
           (is_plain_product(product) || earlier.work.op == product.work.op);
  };
  // A gradient may look like a product without a weight, so only its place can tell such a rerun.
  size_t index = last_ ? *last_ + 1 : forward.size();
  if (index >= forward.size() || !is_same(forward[index])) {
    const bool is_distinct = product.weight || product.work.kind != Kind::matmul;
    index = is_distinct ? std::ranges::find_if(forward, is_same) - forward.begin() : forward.size();
  }
  last_ = index < forward.size() ? std::optional(index) : std::nullopt;
  if (!last_) return std::nullopt;
  constexpr size_t kMaxSeen = 4096;
  if (seen_.size() == kMaxSeen) seen_.clear();
  return seen_.emplace_back(product, forward[index]->owner).second;
}

std::optional<ModuleId> Reruns::match_gradient(const tape::Product& gradient) {
  for (auto& [rerun, owner] : std::views::reverse(seen_)) {
    if (rerun.work.flops != gradient.work.flops) continue;
    for (uint64_t& operand : std::span(rerun.operands).first(2)) {
      if (operand == 0 || std::ranges::count(gradient.operands, operand) == 0) continue;
      operand = 0;
      return owner;
    }
  }
  return std::nullopt;
}

bool is_loss(ForwardOfNode forward, int64_t largest_gradient) {
  int64_t rows = 0;
  for (const SharedProduct* each : forward) {
    const bool is_like_first =
        is_plain_product(each->product) && lie_alike(each->product, forward.front()->product);
    if (is_like_first) rows += Matrices(each->product).rows;
  }
  return largest_gradient <= rows;
}

std::vector<EarlyGradient> gradients_among(ForwardOfNode forward) {
  constexpr std::ptrdiff_t kLookBack = 8;
  std::vector<const SharedProduct*> others;
  std::vector<EarlyGradient> gradients;
  for (SharedProduct* each : forward) {
    const auto recent = std::span(others).last(std::min(std::ssize(others), kLookBack));
    const auto origin = std::ranges::find_if(recent, [&](const SharedProduct* other) {
      return is_gradient_of(each->product, other->product);
    });
    if (origin == recent.end()) {
      others.push_back(each);
    } else {
      gradients.push_back({each, (*origin)->owner});
    }
  }
  return gradients;
}

}  // namespace flopwatch::detail
