#include "python/binding/conversions.h"

#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

namespace flopwatch::python {
namespace {

int64_t dead_modules = 0;

py::handle death_counter() {
  static const py::handle callback = py::cpp_function([](py::handle) { ++dead_modules; }).release();
  return callback;
}

// Reads the module's own dicts at each refresh. Holding its tensors, even weakly, would stop
// torch.utils.swap_tensors, which `Module.to` may use.
class PythonHandle final : public detail::ModuleHandle {
 public:
  explicit PythonHandle(py::handle module) : reference_(module, death_counter()) {}
  PythonHandle(const PythonHandle&) = delete;
  PythonHandle& operator=(const PythonHandle&) = delete;
  ~PythonHandle() override { dead_modules -= target() == Py_None ? 1 : 0; }

  bool is_alive() const override { return target() != Py_None; }

  void visit_weights(detail::WeightVisitor visit) const override {
    if (!is_alive()) return;
    static PyObject* const parameters = PyUnicode_InternFromString("_parameters");
    static PyObject* const buffers = PyUnicode_InternFromString("_buffers");
    const auto module = py::reinterpret_borrow<py::object>(target());
    for (PyObject* const name : {parameters, buffers}) {
      const auto visit_value = [&](py::handle value) {
        if (const at::Tensor* weight = tensor_from(value))
          visit(*weight->unsafeGetTensorImpl(), name == parameters);
      };
      const py::object weights = py::getattr(module, name);
      if (PyDict_Check(weights.ptr())) {
        for (const auto& item : py::reinterpret_borrow<py::dict>(weights)) visit_value(item.second);
      } else {  // A scripted module.
        for (const py::handle value : weights.attr("values")()) visit_value(value);
      }
    }
  }

 private:
  PyObject* target() const { return target_of(reference_).ptr(); }

  py::weakref reference_;
};

void gather_tensors(py::handle object, int depth, std::vector<at::Tensor>& found) {
  static PyObject* const fields = PyUnicode_InternFromString("__dataclass_fields__");
  if (const at::Tensor* tensor = tensor_from(object)) {
    found.push_back(*tensor);
  } else if (depth == 0 || object.is_none()) {
    return;
  } else if (PyTuple_Check(object.ptr()) || PyList_Check(object.ptr())) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object.ptr()); ++i) {
      gather_tensors(PySequence_Fast_GET_ITEM(object.ptr(), i), depth - 1, found);
    }
  } else if (PyDict_Check(object.ptr())) {
    for (const auto& item : py::reinterpret_borrow<py::dict>(object))
      gather_tensors(item.second, depth - 1, found);
  } else if (PyObject* names = _PyType_Lookup(Py_TYPE(object.ptr()), fields)) {
    for (const py::handle name : py::handle(names))
      gather_tensors(py::getattr(object, name, py::none()), depth - 1, found);
  }
}

}  // namespace

std::string text_from(const py::str& text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace");
  if (!bytes) throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(bytes);
}

Work work_from(py::handle work) {
  constexpr std::array<std::string_view, 4> kKinds = {"matmul", "convolution", "attention",
                                                      "elementwise"};
  const auto kind =
      std::ranges::find(kKinds, work.attr("kind").cast<std::string>()) - kKinds.begin();
  Work result{work.attr("flops").cast<int64_t>(), static_cast<Kind>(kind)};
  if (const py::object dtype = work.attr("dtype"); THPDtype_Check(dtype.ptr())) {
    result.dtype = reinterpret_cast<THPDtype*>(dtype.ptr())->scalar_type;
  }
  return result;
}

detail::ModuleSpec spec_from(py::handle spec) {
  detail::ModuleSpec result{.name = text_from(spec.attr("name")),
                            .type = spec.attr("type").cast<std::string>(),
                            .keys = {},
                            .handle = nullptr,
                            .has_boundaries = spec.attr("has_boundaries").cast<bool>()};
  for (const py::handle module : spec.attr("modules")) {
    result.keys.push_back(module.ptr());
    if (!result.handle) result.handle = std::make_shared<PythonHandle>(module);
  }
  for (const py::handle child : spec.attr("children")) result.children.push_back(spec_from(child));
  return result;
}

bool all_modules_alive() { return dead_modules == 0; }

py::handle target_of(py::handle reference) {
  return reference.is_none() ? Py_None
                             : reinterpret_cast<PyWeakReference*>(reference.ptr())->wr_object;
}

const at::Tensor* tensor_from(py::handle object) {
  // Not THPVariable_Check, whose isinstance() is slow for everything else.
  const bool is_tensor =
      PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass)) != 0;
  return is_tensor ? &THPVariable_Unpack(object.ptr()) : nullptr;
}

std::vector<at::Tensor> tensors_in(py::handle object) {
  constexpr int kMaxDepth = 4;
  std::vector<at::Tensor> found;
  gather_tensors(object, kMaxDepth, found);
  return found;
}

std::string summary_of(const py::error_already_set& error) {
  return text_from(py::str("{}: {}").format(error.type().attr("__name__"), error.value()));
}

py::object call_user(absl::FunctionRef<py::object()> call) {
  try {
    return call();
  } catch (const py::error_already_set& error) {
    // Ctrl-C was meant for the training, and must not end up as a warning.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    throw std::runtime_error(summary_of(error));
  }
}

}  // namespace flopwatch::python
