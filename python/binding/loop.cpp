#include "python/binding/loop.h"

#include "profiler/marking/call_follower.h"
#include "python/binding/user_code.h"

namespace flopwatch::python {
namespace {

using detail::CallFollower;
using detail::LoopActivity;

// It is no Python function, since the collector would drop what a signal's handler raises in one.
void on_collection(const py::str& phase, py::handle /*info*/) {
  const bool is_start = PyUnicode_CompareWithASCIIString(phase.ptr(), "start") == 0;
  (is_start ? detail::enter_activity : detail::exit_activity)(LoopActivity::gc);
}

}  // namespace

void bind_loop(py::module_& module) {
  py::enum_<LoopActivity>(module, "Activity")
      .value("optimizer", LoopActivity::optimizer)
      .value("data", LoopActivity::data)
      .value("save", LoopActivity::save)
      .value("replicas", LoopActivity::replicas)
      .value("profiler", LoopActivity::profiler);
  module.def("enter_activity", detail::enter_activity);
  module.def("exit_activity", detail::exit_activity);
  module.def("on_collection", on_collection);

  const py::call_guard<PythonWarnings> warns;
  py::class_<CallFollower>(module, "CallFollower")
      .def(py::init<std::shared_ptr<detail::Session>>())
      .def(
          "note_call",
          [](CallFollower& follower, py::handle called) {
            return follower.note_call(called.ptr());
          },
          warns)
      .def(
          "note_result",
          [](CallFollower& follower, py::handle called, bool failed) {
            follower.note_result(called.ptr(), failed);
          },
          warns)
      .def("note_training", &CallFollower::note_training, warns)
      .def("finish", &CallFollower::finish, warns);
}

}  // namespace flopwatch::python
