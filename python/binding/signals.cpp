#include "python/binding/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "profiler/support/threads.h"

namespace flopwatch::python {
namespace {

namespace py = pybind11;

// Those with which a user, a launcher or a scheduler ends a job.
constexpr int kFatalSignals[] = {SIGTERM, SIGHUP, SIGINT, SIGUSR1, SIGUSR2};

sem_t signal_has_come;
std::atomic<int> received_signal = 0;
std::atomic<pid_t> watching_process = 0;
constinit thread_local bool completes_files = false;

// Python's lock guards these. They are never released.
PyObject* complete_files = nullptr;
PyObject* is_inside_flopwatch = nullptr;

void die_of(int signal) {
  std::ignore = std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::ignore = std::raise(signal);
}

void hold_this_thread() {
  if (completes_files) return;
  const auto answer = py::reinterpret_steal<py::object>(PyObject_CallNoArgs(is_inside_flopwatch));
  if (!answer) PyErr_Clear();
  if (answer.ptr() == Py_True) return;
  PyEval_SaveThread();
  while (true) pause();
}

int on_call_or_return(PyObject* /*self*/, PyFrameObject* /*frame*/, int /*event*/,
                      PyObject* /*argument*/) {
  hold_this_thread();
  return 0;
}

int hold_all_threads(void* /*unused*/) {
#if PY_VERSION_HEX >= 0x030C0000
  PyEval_SetProfileAllThreads(on_call_or_return, nullptr);
#else
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
       thread = PyThreadState_Next(thread)) {
    if (_PyEval_SetProfile(thread, on_call_or_return, nullptr) != 0) PyErr_Clear();
  }
#endif
  hold_this_thread();
  return 0;
}

void on_signal(int signal) {
  if (getpid() != watching_process) die_of(signal);
  // A launcher and a scheduler may each send one.
  if (int none = 0; !received_signal.compare_exchange_strong(none, signal)) return;
  const int error = errno;
  sem_post(&signal_has_come);
  // The main thread may have Python's lock, and would run on until it next lets go. This call takes
  // a lock too. Should the interrupted thread hold that, the process still dies in time.
  Py_AddPendingCall(hold_all_threads, nullptr);
  errno = error;
}

void wait_for_signal() {
  while (sem_wait(&signal_has_come) != 0) {
  }
  detail::start_thread([] {  // Python's lock may never come.
    std::this_thread::sleep_for(std::chrono::seconds(10));
    die_of(received_signal);
  })
      .detach();
  completes_files = true;
  if (Py_IsInitialized() != 0) {
    PyGILState_Ensure();
    hold_all_threads(nullptr);
    Py_XDECREF(PyObject_CallNoArgs(complete_files));
  }
  die_of(received_signal);
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kFatalSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

void catch_fatal_signals(py::function complete, py::function is_inside) {
  // The first process of a container is not ended by these signals.
  if (getpid() == 1) return;
  if (pid_t none = 0; watching_process.compare_exchange_strong(none, getpid())) {
    sem_init(&signal_has_come, 0, 0);
    detail::start_thread(wait_for_signal).detach();
  }
  if (getpid() != watching_process) return;
  Py_XSETREF(complete_files, complete.release().ptr());
  Py_XSETREF(is_inside_flopwatch, is_inside.release().ptr());
  replace_handlers(SIG_DFL, on_signal);
}

}  // namespace

void bind_signals(py::module_& module) {
  module.def("catch_fatal_signals", catch_fatal_signals);
  module.def("release_fatal_signals", [] { replace_handlers(on_signal, SIG_DFL); });
  module.def("is_dying", [] { return received_signal != 0; });
}

}  // namespace flopwatch::python
