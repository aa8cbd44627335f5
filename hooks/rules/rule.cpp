#include "hooks/rules/rule.h"

#include <ATen/NestedTensorImpl.h>

#include <algorithm>

namespace flopwatch::detail {

const c10::IValue* OpCall::find(Names names) const {
  const auto& arguments = schema_.arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (std::ranges::find(names, arguments[i].name()) == names.end()) continue;
    const c10::IValue& value = (*this)[i];
    const bool absent = value.isNone() || (value.isTensor() && !value.toTensor().defined());
    return absent ? nullptr : &value;
  }
  return nullptr;
}

const at::Tensor* OpCall::find_tensor(Names names) const {
  const c10::IValue* value = find(names);
  return value ? &value->toTensor() : nullptr;
}

const at::Tensor& OpCall::tensor(Names names) const {
  const at::Tensor* found = find_tensor(names);
  TORCH_CHECK(found, "it has no argument named ", *names.begin());
  return *found;
}

int64_t OpCall::integer(Names names, int64_t otherwise) const {
  const c10::IValue* value = find(names);
  if (!value) return otherwise;
  return value->isBool() ? int64_t{value->toBool()} : value->toInt();
}

void throw_overflow() { TORCH_CHECK(false, "its count overflows 64 bits"); }

std::vector<c10::IntArrayRef> component_sizes(const at::Tensor& nested) {
  const at::Tensor& table = at::native::get_nested_tensor_impl(nested)->get_nested_sizes();
  std::vector<c10::IntArrayRef> sizes;
  if (table.dim() != 2) return sizes;  // No components.
  sizes.reserve(table.size(0));
  for (int64_t row = 0; row < table.size(0); ++row) {
    sizes.emplace_back(table.const_data_ptr<int64_t>() + (row * table.stride(0)), table.size(1));
  }
  return sizes;
}

bool is_fake(const at::Tensor& tensor) {
  const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (impl->has_symbolic_sizes_strides()) return true;
  // A fake tensor claims a real backend, but its storage is on the meta device.
  const c10::Storage& storage = impl->unsafe_storage();
  return storage && storage.device_type() == c10::kMeta &&
         (impl->is_python_dispatch() ||
          !impl->key_set().has_backend(c10::BackendComponent::MetaBit));
}

}  // namespace flopwatch::detail
