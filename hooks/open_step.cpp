#include "hooks/open_step.h"

#include <ATen/record_function.h>
#include <pthread.h>

#include <cstdlib>

#include "hooks/dispatch/thread_callback.h"

namespace flopwatch::detail {

constinit thread_local ThreadState thread_state;

namespace {

struct Process {
  const uint64_t forks = 0;
  Mutex mutex = {};  // Taken before a recording's.
  std::shared_ptr<Recording> open ABSL_GUARDED_BY(mutex) = nullptr;
  std::shared_ptr<Recording> giving_way ABSL_GUARDED_BY(mutex) = nullptr;
};

// Never destroyed: other threads may run ops while the process exits.
Process& process() {
  static Process* instance = [] {
    // A forked data-loader worker counts nothing, and may have inherited a lock that is held.
    pthread_atfork(nullptr, nullptr, [] {
      instance = new Process{instance->forks + 1};
      ++epoch;
    });
    return new Process;
  }();
  return *instance;
}

// The destructors of other thread-local variables may still run ops.
constinit thread_local bool is_thread_ending = false;

// It keeps alive what the thread's state points to.
struct Membership {
  Membership() = default;
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    thread_state.track = nullptr;
    is_thread_ending = true;
  }

  std::shared_ptr<Recording> private_recording;
  std::shared_ptr<Recording> recording;
  std::shared_ptr<Track> track;
  uint64_t step = 0;
};

Membership& membership() {
  thread_local Membership own;
  return own;
}

void check_is_closed(bool is_open) {
  TORCH_CHECK(!is_open,
              "flopwatch: a step is already open in this process; end it before this call");
}

}  // namespace

bool is_disabled() {
  const char* value = std::getenv("FLOPWATCH_DISABLE");
  return value && *value != '\0' && std::string_view(value) != "0";
}

uint64_t forks() noexcept { return process().forks; }

std::shared_ptr<Recording> open_recording() {
  Process& shared = process();
  const Lock lock(shared.mutex);
  return shared.open ? shared.open : shared.giving_way;
}

void check_no_open_step() {
  Process& shared = process();
  const auto is_open = [&] {
    const Lock lock(shared.mutex);
    return shared.open != nullptr;
  };
  check_is_closed(is_open());
}

void open_step(const std::shared_ptr<Recording>& recording, const StepPlan& plan) {
  Process& shared = process();
  bool was_open = false;
  {
    const Lock lock(shared.mutex);
    was_open = shared.open && !plan.gives_way;
    if (!was_open) {
      recording->open(plan);
      // Its session still owns a recording that is pushed out here.
      (plan.gives_way ? shared.giving_way : shared.open) = recording;
      ++epoch;
    }
  }
  check_is_closed(was_open);  // Not under the lock, since Python may add a traceback to the error.
  this_thread();
}

void close_step(Recording& recording) {
  Process& shared = process();
  {
    const Lock lock(shared.mutex);
    if (shared.open.get() == &recording) shared.open.reset();
    if (shared.giving_way.get() == &recording) shared.giving_way.reset();
    ++epoch;
  }
  recording.close();
  this_thread();  // That takes the step's callbacks off this thread.
}

void rejoin(ThreadState& state) noexcept {
  state.epoch = epoch.load(std::memory_order_acquire);
  state.track = nullptr;
  if (is_thread_ending) return;
  Membership& own = membership();
  own.recording = own.private_recording ? own.private_recording : open_recording();
  own.track = own.recording ? own.recording->join(at::RecordFunction::currentThreadId()) : nullptr;
  state.recording = own.recording.get();
  state.track = own.track.get();
  const uint64_t step = own.track ? own.track->step : 0;
  if (std::exchange(own.step, step) == step) return;
  remove_thread_callbacks();
  if (own.track && own.track->on_join) own.track->on_join();
}

PrivateRecording::PrivateRecording(std::shared_ptr<Recording> recording) {
  membership().private_recording = std::move(recording);
  rejoin(thread_state);
}

PrivateRecording::~PrivateRecording() {
  membership().private_recording.reset();
  rejoin(thread_state);
}

}  // namespace flopwatch::detail
