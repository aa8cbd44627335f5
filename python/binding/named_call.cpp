#include "python/binding/named_call.h"

#include "python/binding/conversions.h"

namespace flopwatch::python {
namespace {

c10::FunctionSchema schema_of(const std::string& op, const py::dict& arguments) {
  std::vector<c10::Argument> names;
  for (const auto& item : arguments) names.emplace_back(item.first.cast<std::string>());
  return {op, "", std::move(names), {}};
}

c10::IValue value_from(py::handle value) {
  if (const at::Tensor* tensor = tensor_from(value)) return *tensor;
  if (value.is_none()) return {};
  if (PyFloat_Check(value.ptr())) return value.cast<double>();
  return value.cast<int64_t>();
}

}  // namespace

NamedCall::NamedCall(const std::string& op, const py::dict& arguments)
    : schema(schema_of(op, arguments)) {
  for (const auto& item : arguments) inputs.push_back(value_from(item.second));
}

}  // namespace flopwatch::python
