#include "python/binding/ops.h"

#include <torch/csrc/jit/python/pybind_utils.h>

#include "hooks/face.h"
#include "python/binding/conversions.h"
#include "python/binding/named_call.h"

namespace flopwatch::python {
namespace {

py::tuple tuple_of(Values values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) tuple[i] = torch::jit::toPyObject(values[i]);
  return tuple;
}

detail::CustomRule rule_from(py::object rule) {
  // Never released: the core keeps its rules until the process ends, when Python is gone.
  return [kept = rule.release()](Values inputs, Values outputs) {
    const py::gil_scoped_acquire lock;
    return work_from(call_user([&] { return kept(tuple_of(inputs), tuple_of(outputs)); }));
  };
}

// Calls `run`, which stands for the op, and counts it as our kernel would have.
py::object run_as(const c10::FunctionSchema& schema, const py::tuple& args, const py::dict& kwargs,
                  const py::function& run) {
  const auto* treatment = detail::is_countable() ? detail::find_treatment(schema.name()) : nullptr;
  if (!treatment || treatment->is_collective()) return run();  // Fakes wait for nothing.
  const torch::jit::Stack inputs =
      torch::jit::createStackForSchema(schema, torch::jit::tuple_slice(args),
                                       py::reinterpret_borrow<py::kwargs>(kwargs), std::nullopt);
  py::object result;
  torch::jit::Stack outputs;
  treatment->apply(schema, inputs, [&] {
    result = run();
    const auto& returns = schema.returns();
    for (size_t i = 0; i < returns.size(); ++i) {
      const py::object value = returns.size() == 1 ? result : result[py::int_(i)];
      outputs.push_back(value.is_none() ? c10::IValue()
                                        : torch::jit::toIValue(value, returns[i].type()));
    }
    return Values(outputs);
  });
  return result;
}

// The first three arguments are query, key and value, which are all that a user's rule is given.
py::object run_attention(const std::string& op, const py::dict& arguments,
                         const py::function& run) {
  const auto* treatment = detail::is_countable() ? detail::find_treatment(op) : nullptr;
  if (!treatment) return run();
  NamedCall call(op, arguments);
  if (treatment->custom_rule()) call.inputs.resize(3);
  py::object result;
  treatment->apply(call.schema, call.inputs, [&] {
    result = run();
    return Values();
  });
  detail::ThreadState::as_it_is().vouch();  // Torch calls it from a Function.
  return result;
}

}  // namespace

void bind_ops(py::module_& module) {
  module.def("register_rule", [](const std::string& op, py::object rule) {
    register_rule(op, rule_from(std::move(rule)));
  });
  module.def("register_last_resort", [](const std::string& op, py::object rule) {
    detail::register_last_resort(op, rule_from(std::move(rule)));
  });
  module.def("add_flops", [](py::handle work) { add_flops(work_from(work)); });
  module.def("run_op", [](const std::string& name, const std::string& overload,
                          const py::tuple& args, const py::dict& kwargs, const py::function& run) {
    const auto op = c10::Dispatcher::singleton().findSchema({name, overload});
    // Wrapped numbers reach a dispatch mode as Python numbers.
    const torch::jit::ToIValueAllowNumbersAsTensors allow_numbers(true);
    return op ? run_as(op->schema(), args, kwargs, run) : run();
  });
  module.def("run_attention", run_attention);
  module.def("run_hidden", [](const py::function& run) {
    const detail::HideProducts hidden;
    return run();
  });
}

}  // namespace flopwatch::python
