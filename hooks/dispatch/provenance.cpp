#include "hooks/dispatch/provenance.h"

#include "hooks/dispatch/counted_call.h"

namespace flopwatch::detail {
namespace {

constinit thread_local Provenance* innermost_provenance = nullptr;

using Storages = c10::SmallVector<const void*, 8>;

// These read what they write into. Any other op that writes is taken to replace it.
constexpr std::string_view kAccumulatingOps[] = {"aten::add_", "aten::sub_",       "aten::mul_",
                                                 "aten::div_", "c10d::allreduce_", "c10d::reduce_"};

template <typename Visit>
void visit_tensors(const c10::IValue& value, Visit visit) {
  if (value.isTensor() && address_of(value.toTensor()).storage) visit(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& item : value.toListRef()) visit_tensors(item, visit);
}

// NumPy, DLPack and from_blob lend memory that LibTorch has not allocated.
bool is_borrowed(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return !impl.is_python_dispatch() && !impl.unsafe_storage().allocator();
}

// No product of a model's has a result in 8 bits or in integers.
bool may_be_product(const at::Tensor& result) {
  return address_of(result).storage && bytes_of(result) > 0 && result.element_size() > 1 &&
         (result.is_floating_point() || result.is_complex());
}

}  // namespace

struct Provenance::Op final : at::ObserverContext {
  Provenance* provenance = nullptr;
  Storages inputs;
  Storages written;
  Origin result = Origin::known;
  uint64_t accounted_before = thread_state.accounted;
};

Provenance::Provenance(std::span<const at::Tensor> inputs, bool has_quantised_weights)
    : outer_(std::exchange(innermost_provenance, this)),
      has_quantised_weights_(has_quantised_weights) {
  for (const at::Tensor& input : inputs) origins_[address_of(input).storage] = Origin::known;
  if (outer_) return;
  callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
}

Provenance::~Provenance() {
  if (callback_) at::removeCallback(*callback_);
  innermost_provenance = outer_;
}

bool Provenance::is_watching() { return innermost_provenance != nullptr; }

void Provenance::vouch_for(std::span<const at::Tensor> tensors) {
  for (Provenance* each = innermost_provenance; each; each = each->outer_) {
    for (const at::Tensor& tensor : tensors)
      each->origins_[address_of(tensor).storage] = Origin::known;
  }
}

Provenance::Origin Provenance::origin_of(const void* storage) const {
  const auto found = origins_.find(storage);
  return found == origins_.end() ? Origin::known : found->second;
}

std::unique_ptr<at::ObserverContext> Provenance::on_start(const at::RecordFunction& function) {
  Provenance* provenance = innermost_provenance;
  if (!provenance || provenance->is_in_op_ || !function.operator_name()) return nullptr;
  return provenance->begin_op(function);
}

void Provenance::on_end(const at::RecordFunction& function, at::ObserverContext* context) {
  if (const auto* op = static_cast<const Op*>(context))
    op->provenance->end_op(*op, function.outputs());
}

std::unique_ptr<Provenance::Op> Provenance::begin_op(const at::RecordFunction& function) {
  const std::string_view name = function.name();
  const std::vector<c10::Argument> arguments = function.operator_schema().value().arguments();
  const bool is_torchs = name.starts_with("aten::") || name.starts_with("c10d::");
  const bool accumulates = std::ranges::count(kAccumulatingOps, name) > 0;
  auto op = std::make_unique<Op>();
  op->provenance = this;
  for (size_t i = 0; i < std::min(arguments.size(), function.inputs().size()); ++i) {
    // Neither a collective nor a library's op need say what it writes into.
    const c10::AliasInfo* alias = arguments[i].alias_info();
    const bool is_written = (alias && alias->isWrite()) || (i == 0 && name.starts_with("c10d::"));
    visit_tensors(function.inputs()[i], [&](const at::Tensor& tensor) {
      const void* storage = address_of(tensor).storage;
      if (name == "aten::lift_fresh" && is_borrowed(tensor)) origins_[storage] = Origin::foreign;
      const Origin origin = origin_of(storage);
      const bool is_filled = is_written || (!is_torchs && origin != Origin::foreign);
      op->inputs.push_back(storage);
      if (is_filled) op->written.push_back(storage);
      if (origin >= Origin::blank && (!is_filled || accumulates)) op->result = Origin::foreign;
    });
  }
  if (name.starts_with("aten::new_") || name.ends_with("_like")) op->result = Origin::known;
  if (name.starts_with("aten::") && name.find("zero") != std::string_view::npos &&
      name.find("nonzero") == std::string_view::npos)
    op->result = Origin::zeros;
  if (name.starts_with("aten::empty") || name.starts_with("aten::new_empty"))
    op->result = Origin::blank;
  is_in_op_ = true;
  return op;
}

void Provenance::end_op(const Op& op, Values outputs) {
  is_in_op_ = false;
  const bool is_product = thread_state.accounted != op.accounted_before;
  const Origin result = is_product && has_quantised_weights_ ? Origin::known : op.result;
  for (const void* storage : op.written) origins_[storage] = result;
  for (const c10::IValue& output : outputs) {
    visit_tensors(output, [&](const at::Tensor& tensor) {
      const void* storage = address_of(tensor).storage;
      const bool is_view = std::ranges::count(op.inputs, storage) > 0;
      if (!is_view) origins_[storage] = bytes_of(tensor) == 0 ? Origin::known : result;
    });
  }
}

bool Provenance::is_opaque(std::span<const at::Tensor> results, bool is_forward) const {
  if (thread_state.vouched != vouched_before_) return false;
  return std::ranges::any_of(results, [&](const at::Tensor& result) {
    if (!may_be_product(result)) return false;
    const auto found = origins_.find(address_of(result).storage);
    if (found == origins_.end()) return is_borrowed(result);
    return found->second >= (is_forward && result.dim() > 0 ? Origin::zeros : Origin::blank);
  });
}

}  // namespace flopwatch::detail
