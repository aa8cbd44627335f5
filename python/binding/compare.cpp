#include "python/binding/compare.h"

#include <ATen/ScalarOps.h>
#include <pybind11/stl.h>

#include <sstream>

#include "profiler/comparer.h"
#include "python/binding/conversions.h"

namespace flopwatch::python {
namespace {

// Ctrl-C or an exit.
struct Interruption : detail::Interrupted {
  explicit Interruption(py::error_already_set cause) : error(std::move(cause)) {}

  py::error_already_set error;
};

std::vector<at::Tensor> outputs_of(const py::function& step) {
  try {
    const py::object result = step();
    if (PyFloat_Check(result.ptr())) return {c10::scalar_to_tensor(result.cast<double>())};
    return tensors_in(result);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw Interruption(error);
    throw std::runtime_error(summary_of(error));
  }
}

Comparison compare_steps(detail::Session& session,
                         const std::vector<std::pair<py::str, py::function>>& variants,
                         int64_t steps, int64_t warmup_steps, std::optional<double> tolerance) {
  std::vector<detail::Contender> contenders;
  contenders.reserve(variants.size());
  for (const auto& [name, step] : variants)
    contenders.push_back({text_from(name), std::bind_front(outputs_of, step)});
  try {
    return detail::compare_in(session, contenders, {steps, warmup_steps, tolerance});
  } catch (const Interruption& interruption) {
    throw py::error_already_set(interruption.error);
  }
}

}  // namespace

void bind_compare(py::module_& module) {
  py::class_<Comparison>(module, "Comparison")
      .def("to_json", &Comparison::to_json)
      .def("to_csv", &Comparison::to_csv)
      .def("to_markdown", &Comparison::to_markdown)
      .def("table",
           [](const Comparison& comparison) { return (std::ostringstream() << comparison).str(); });
  module.def("compare", compare_steps);
}

}  // namespace flopwatch::python
