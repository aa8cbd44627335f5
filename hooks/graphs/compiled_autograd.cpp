#include "hooks/graphs/compiled_autograd.h"

#include <ATen/record_function.h>

#include "hooks/modules/weight_map.h"

namespace flopwatch::detail {
namespace {

struct SavedTensor {
  WeakStorage storage;
  uint64_t node;
  Kind kind;
  int64_t flops;
};

// By address, with the newest last.
using SavedTensors = absl::flat_hash_map<std::pair<const void*, int64_t>, std::vector<SavedTensor>>;

// A forward may never get its backward, so the older of two tables is dropped now and then.
struct SavedByThread {
  void add(const at::Tensor& tensor, const Arithmetic& work, uint64_t node) {
    constexpr size_t kMostInTable = 32'768;
    const auto [storage, byte] = address_of(tensor);
    if (!storage) return;
    if (++added % kMostInTable == 0) tables[1] = std::exchange(tables[0], {});
    tables[0][{storage, byte}].push_back(
        {tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl(), node, work.kind,
         work.flops});
  }

  // Each gradient of a matrix product costs as much as that. Backward meets the newest first.
  std::optional<uint64_t> take(const at::Tensor& tensor, const Arithmetic& work) {
    const auto [storage, byte] = address_of(tensor);
    for (SavedTensors& table : tables) {
      const auto found = table.find({storage, byte});
      if (found == table.end()) continue;
      std::vector<SavedTensor>& saved = found->second;
      const auto match = std::find_if(saved.rbegin(), saved.rend(), [&](const SavedTensor& each) {
        return each.kind == work.kind && (work.kind != Kind::matmul || each.flops == work.flops);
      });
      if (match == saved.rend()) continue;
      const uint64_t node = match->node;
      saved.erase(std::next(match).base());
      return node;
    }
    return std::nullopt;
  }

  std::array<SavedTensors, 2> tables;
  size_t added = 0;
};

}  // namespace

[[gnu::noinline]] NodeName match_with_node(const Arithmetic& work,
                                           std::span<const at::Tensor* const> operands,
                                           std::span<const at::Tensor* const> inputs) {
  thread_local SavedByThread saved;  // Compiled autograd runs on the thread that calls it.
  const bool has_two_factors = work.kind == Kind::matmul && operands.size() >= 2;
  const auto tensors = has_two_factors ? operands.first(2) : inputs;
  const Position now = current_position();
  if (now.pass != kNoPass && !now.recomputing) {
    for (const at::Tensor* tensor : tensors) {
      if (const auto node = saved.take(*tensor, work))
        return {*node, at::RecordFunction::currentThreadId()};
    }
    return node_of_a_graph_in(now.pass);
  }
  // Without grad mode, only the forward of a custom Function has a node.
  if (!now.grad_mode && c10::AutogradState::get_tls_state().get_fw_grad_mode()) return {};
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!has_two_factors || tensors[1 - i]->requires_grad())
      saved.add(*tensors[i], work, now.next_node - 1);
  }
  return {};
}

}  // namespace flopwatch::detail
