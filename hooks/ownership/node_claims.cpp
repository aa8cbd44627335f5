#include "hooks/ownership/node_claims.h"

#include <algorithm>
#include <utility>

namespace flopwatch::detail {
namespace {

// A long stretch without gradients looks like one node, and must not fill the memory.
constexpr size_t kMaxProductsPerNode = 4096;
constexpr size_t kMaxSharedProducts = 65'536;

}  // namespace

size_t NodeClaims::begin_run(ModuleId owner, const Position& at) {
  has_new_runs_ = true;
  unclaimed_node_ = at.next_node;
  shared_run_.reset();
  return owners_.begin({at.next_node, owner});
}

void NodeClaims::skip_newest(const Position& at) {
  if (at.next_node > end_of_skipped_ + 1) first_skipped_ = at.next_node - 1;
  end_of_skipped_ = at.next_node;
}

// A product's node is the newest one, unless an earlier product or scope has that already.
size_t NodeClaims::claim(const tape::Product& product, ModuleId owner, const Position& at) {
  const uint64_t next_node = at.next_node == end_of_skipped_ ? first_skipped_ : at.next_node;
  const bool is_new = next_node > unclaimed_node_;
  if (!is_new && shared_run_) return *shared_run_;
  has_new_runs_ = true;
  // A custom Function or a TorchScript graph makes one node, and then runs products that make none.
  const bool is_shared = is_new && !product.needs_gradient;
  const size_t run = owners_.begin({.first_node = is_new ? next_node - 1 : unclaimed_node_,
                                    .owner = owner,
                                    .is_shared = is_shared});
  if (settled_run_ == run) settled_run_.reset();  // It has replaced an empty run.
  if (is_new) unclaimed_node_ = next_node;
  shared_run_ = is_shared ? std::optional(run) : std::nullopt;
  return run;
}

void NodeClaims::settle(size_t run, ModuleId owner, const tape::Product* product, Phase phase,
                        const ModuleTree& tree) {
  NodeOwners::Run& nodes = owners_[run];
  if (nodes.is_shared && settled_run_ == run) {
    nodes.is_mixed |= nodes.owner != owner;
    nodes.owner = tree.common_ancestor(nodes.owner, owner);
  } else {
    nodes.owner = owner;
  }
  settled_run_ = run;

  if (!nodes.is_shared || !product) return;
  const size_t size = shared_.size();
  if (size >= kMaxProductsPerNode && shared_[size - kMaxProductsPerNode].node == nodes.first_node)
    return;
  if (size == kMaxSharedProducts) shared_.pop_front();
  shared_.push_back({nodes.first_node, *product, owner, phase, steps_});
}

std::optional<ModuleId> NodeClaims::match_gradient(const tape::Product& gradient,
                                                   const Position& at) {
  const auto [first, end] = std::ranges::equal_range(shared_, at.node, {}, &SharedProduct::node);
  // Backward meets the newest first.
  for (auto saved = end; saved != first;) {
    --saved;
    const tape::Product& product = saved->product;
    for (size_t i = 0; i < product.operands.size() && product.work.flops == gradient.work.flops;
         ++i) {
      const uint64_t operand = product.operands[i];
      if (operand == 0 || std::ranges::count(gradient.operands, operand) == 0) continue;
      if (std::exchange(saved->matched_in[i], at.pass) != at.pass) return saved->owner;
    }
  }
  return std::nullopt;
}

std::vector<SharedProduct*> NodeClaims::forward_of_node(const Position& at) {
  std::vector<SharedProduct*> products;
  for (SharedProduct& each : std::ranges::equal_range(shared_, at.node, {}, &SharedProduct::node))
    products.push_back(&each);
  return products;
}

void NodeClaims::end_step() {
  ++steps_;
  // Nodes made between steps have no owner.
  if (std::exchange(has_new_runs_, false))
    owners_.begin({std::max(unclaimed_node_, owners_.last_begin()), kOutside});
  shared_run_ = settled_run_ = std::nullopt;
}

void NodeClaims::forget_old() {
  owners_.forget_old();
  const uint64_t oldest_kept = std::exchange(first_node_of_step_, unclaimed_node_);
  while (!shared_.empty() && shared_.front().node < oldest_kept) shared_.pop_front();
}

}  // namespace flopwatch::detail
