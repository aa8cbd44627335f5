#include "python/binding/user_code.h"

#include <absl/cleanup/cleanup.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <thread>

#include "hooks/face.h"
#include "profiler/support/waiting.h"

namespace flopwatch::python {
namespace {

// Python calls this on the main thread, where it would have called a signal's handler.
int raise_again(void* kept) {
  const std::unique_ptr<py::error_already_set> error(static_cast<py::error_already_set*>(kept));
  error->restore();
  return -1;
}

// Returns whether the error was an interruption, which is on its way to the script then.
bool pass_on_interruption(const py::error_already_set& error) {
  auto kept = std::make_unique<py::error_already_set>(error);
  try {
    const auto is_interruption = [&] {
      return py::module_::import("flopwatch._signals")
          .attr("comes_from_signal")(error.trace() ? error.trace() : py::none())
          .cast<bool>();
    };
    if (error.matches(PyExc_Exception) && !is_interruption()) return false;
  } catch (const py::error_already_set& newer) {
    if (newer.matches(PyExc_ImportError)) return false;  // Python is shutting down.
    *kept = newer;                                       // A signal has come just now.
  }
  if (Py_AddPendingCall(raise_again, kept.get()) == 0) std::ignore = kept.release();
  return true;
}

}  // namespace

std::string text_from(const py::str& text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace");
  if (!bytes) throw py::error_already_set();
  return py::reinterpret_steal<py::bytes>(bytes);
}

py::object call_user(absl::FunctionRef<py::object()> call) {
  // Otherwise torch.jit.trace would record each look at a tensor's shape.
  auto trace = torch::jit::tracer::getTracingState();
  if (trace) torch::jit::tracer::setTracingState(nullptr);
  const absl::Cleanup resume = [&] {
    if (trace) torch::jit::tracer::setTracingState(std::move(trace));
  };
  try {
    return call();
  } catch (const py::error_already_set& error) {
    if (pass_on_interruption(error)) throw detail::Interrupted();
    throw detail::ForeignError(text_from(py::str(error.type().attr("__name__"))),
                               text_from(py::str(error.value())));
  }
}

void PythonWarnings::process(const c10::Warning& warning) {
  constexpr int kCallerOfThePackage = 2;
  if (PyErr_WarnFormat(PyExc_UserWarning, kCallerOfThePackage, "%s", warning.msg().c_str()) == 0)
    return;
  // A filter that turns warnings into errors must not stop the training.
  py::error_already_set error;
  if (!pass_on_interruption(error)) error.discard_as_unraisable("a warning of flopwatch");
}

void release_lock_in_waits() {
  detail::pause_for = [](std::chrono::microseconds time) {
    std::optional<py::gil_scoped_release> others_run;
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) others_run.emplace();
    std::this_thread::sleep_for(time);
  };
}

}  // namespace flopwatch::python
