#include "python/binding/autograd_functions.h"

#include <c10/util/hash.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "hooks/face.h"
#include "python/binding/conversions.h"

namespace flopwatch::python {
namespace {

// Returns the result, and whether the call is opaque, or None if this call cannot tell.
std::pair<py::object, std::optional<bool>> run_judged(const py::function& run, py::handle args,
                                                      bool is_forward, bool has_quantised_weights) {
  std::optional<detail::Provenance> provenance;
  {
    // Backward may free its gradients early, so they are not held while it runs.
    const std::vector<at::Tensor> inputs = tensors_in({args});
    if (detail::is_countable(std::vector<c10::IValue>(inputs.begin(), inputs.end())))
      provenance.emplace(inputs, has_quantised_weights);
  }
  py::object result = run();
  if (!provenance) return {result, std::nullopt};
  const std::vector<at::Tensor> results = tensors_in({result});
  const std::optional<bool> is_opaque = provenance->is_opaque(results, is_forward);
  detail::Provenance::vouch_for(results);  // For the Functions around it: it answers for itself.
  return {result, is_opaque};
}

// Calls that share it are taken to do the same sort of work.
size_t kind_of(py::handle value, int depth, bool with_numbers) {
  PyObject* const object = value.ptr();
  size_t kind = c10::get_hash(static_cast<const void*>(Py_TYPE(object)));
  if (THPVariable_Check(object)) {
    // A subclass may answer `dim` in Python.
    const c10::TensorImpl& tensor = *THPVariable_Unpack(object).unsafeGetTensorImpl();
    if (with_numbers && detail::address_of(tensor).storage)
      kind = c10::get_hash(kind, tensor.sizes_default());
    return c10::get_hash(kind, static_cast<int>(tensor.dtype().toScalarType()),
                         tensor.dim_default());
  }
  const bool is_number = PyLong_CheckExact(object) || PyFloat_CheckExact(object);
  if (PyBool_Check(object) || PyUnicode_CheckExact(object) || (with_numbers && is_number))
    return c10::get_hash(kind, py::hash(value));
  if (depth > 0 && (PyList_CheckExact(object) || PyTuple_CheckExact(object))) {
    for (const py::handle item : value)
      kind = c10::get_hash(kind, kind_of(item, depth - 1, with_numbers));
  }
  return kind;
}

int64_t largest_in(py::handle gradients) {
  int64_t largest = 0;
  for (const at::Tensor& gradient : tensors_in({gradients})) {
    if (detail::bytes_of(gradient) > 0)
      largest = std::max(largest, gradient.unsafeGetTensorImpl()->numel_default());
  }
  return largest;
}

}  // namespace

void bind_autograd_functions(py::module_& module) {
  module.def("run_judged", run_judged);
  module.def("is_judging", detail::Provenance::is_watching);
  module.def("is_harmless",
             [](const py::str& name) { return detail::is_harmless(text_from(name)); });
  module.def("is_in_real_step", [] {
    return detail::is_countable() && !detail::open_settings().is_replay &&
           !detail::recorder::is_replayed(detail::this_thread());
  });
  module.def("kind_of_arguments", [](const py::tuple& args, bool with_numbers) {
    return kind_of(args, 2, with_numbers);
  });
  module.def("surveyed_step", [] {
    return detail::is_surveying() ? detail::ThreadState::as_it_is().track()->step : 0;
  });
  module.def("largest_in", largest_in);
  module.def("note_function_ended", [](int64_t largest_gradient, bool is_traced) {
    detail::recorder::append(detail::tape::FunctionEnded{largest_gradient, is_traced});
  });
}

}  // namespace flopwatch::python
