// _flopwatch_command._readers: `flopwatch report` and `flopwatch diff`, without torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "reports/commands.h"

namespace {

// A path, or a piece of a damaged file, need not be valid UTF-8.
void translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (const std::runtime_error& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

}  // namespace

PYBIND11_MODULE(_readers, module) {
  pybind11::register_local_exception_translator(translate);
  module.def("print_report", [](const std::string& path, const std::string& format) {
    flopwatch::detail::print_report(path, format);
  });
  module.def("print_diff", [](const std::string& before, const std::string& after,
                              std::optional<double> fail_above) {
    return flopwatch::detail::print_diff(before, after, fail_above);
  });
}
