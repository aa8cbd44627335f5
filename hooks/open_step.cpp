#include "hooks/open_step.h"

#include <ATen/record_function.h>
#include <pthread.h>

#include <cstdlib>

#include "hooks/device.h"
#include "hooks/dispatch/thread_callback.h"

namespace flopwatch::detail {

constinit std::atomic<uint64_t> epoch = 0;
constinit thread_local ThreadState ThreadState::of_thread_;

void leave_steps(ThreadState& state) noexcept { state.joined_.track = nullptr; }

namespace {

constexpr uint64_t kNoEpoch = UINT64_MAX;

struct OpenCapture {
  std::shared_ptr<Recording> twin;
  std::optional<c10::Stream> stream;
  std::thread::id thread = std::this_thread::get_id();
};

struct Process {
  const uint64_t forks = 0;
  Mutex mutex = {};  // Taken before a recording's.
  std::shared_ptr<Recording> open ABSL_GUARDED_BY(mutex) = nullptr;
  std::shared_ptr<Recording> giving_way ABSL_GUARDED_BY(mutex) = nullptr;
  std::vector<OpenCapture> captures ABSL_GUARDED_BY(mutex) = {};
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

// A thread's track in a recording, or nothing while that has no step open.
struct Joined {
  void join(std::shared_ptr<Recording> newer) {
    recording = std::move(newer);
    track = recording ? recording->join(at::RecordFunction::currentThreadId()) : nullptr;
  }

  std::shared_ptr<Recording> recording;
  std::shared_ptr<Track> track;
};

// It keeps alive what the thread's state points to.
struct Membership {
  Membership() = default;
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    leave_steps(ThreadState::as_it_is());
    is_thread_ending = true;
  }

  std::shared_ptr<Recording> private_recording;
  std::vector<OpenCapture> captures;
  Joined in_step;
  Joined in_capture;  // The last that the thread has worked for, while that is open.
  uint64_t step = 0;
};

Membership& membership() {
  thread_local Membership own;
  return own;
}

// A stream that has joined a capture does not say which, so the thread's own is preferred.
const OpenCapture* capture_of_this_thread(const std::vector<OpenCapture>& captures) noexcept {
  const OpenCapture* found = nullptr;
  try {
    for (const OpenCapture& capture : captures) {
      const bool is_own = capture.thread == std::this_thread::get_id();
      if (!capture.stream) {
        if (is_own) return &capture;
        continue;
      }
      const c10::Stream stream = current_stream(capture.stream->device_index());
      if (stream == capture.stream) return &capture;
      if ((is_own || !found) && is_capturing(stream)) found = &capture;
    }
  } catch (const std::exception&) {
    return nullptr;  // The device has failed, of which the timer warns.
  }
  return found;
}

void catch_up_with_epoch(Membership& own) {
  Process& shared = process();
  std::vector<OpenCapture> captures;
  if (!own.private_recording) {
    const Lock lock(shared.mutex);
    captures = shared.captures;
  }
  own.captures = std::move(captures);
  own.in_step.join(own.private_recording ? own.private_recording : open_recording());
  // A track that is let go of is taken for that of a thread that has ended.
  const bool goes_on =
      std::ranges::count(own.captures, own.in_capture.recording, &OpenCapture::twin) > 0;
  own.in_capture.join(goes_on ? own.in_capture.recording : nullptr);
  const uint64_t step = own.in_step.track ? own.in_step.track->step : 0;
  if (std::exchange(own.step, step) == step && (step != 0 || !own.captures.empty())) return;
  remove_thread_callbacks();
  if (step != 0 && own.in_step.track->on_join) own.in_step.track->on_join();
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

void open_capture(std::shared_ptr<Recording> twin, std::optional<c10::Stream> stream) {
  Process& shared = process();
  const Lock lock(shared.mutex);
  shared.captures.push_back({std::move(twin), stream});
  ++epoch;
}

void close_capture(Recording& twin) {
  Process& shared = process();
  {
    const Lock lock(shared.mutex);
    std::erase_if(shared.captures,
                  [&](const OpenCapture& each) { return each.twin.get() == &twin; });
    ++epoch;
  }
  twin.close();
  this_thread();
}

bool is_thread_capturing() noexcept {
  const ThreadState& state = this_thread();
  return state.joined_.asks_each_time && state.joined_.track &&
         state.joined_.track == membership().in_capture.track.get();
}

[[gnu::noinline]] void rejoin(ThreadState& state) noexcept {
  const uint64_t newest = epoch.load(std::memory_order_acquire);
  const bool has_changed = std::exchange(state.joined_.epoch, newest) != newest;
  state.joined_.track = nullptr;
  state.joined_.asks_each_time = false;
  if (is_thread_ending) return;
  Membership& own = membership();
  if (has_changed) catch_up_with_epoch(own);
  const OpenCapture* capture = capture_of_this_thread(own.captures);
  if (capture && capture->twin != own.in_capture.recording) own.in_capture.join(capture->twin);
  const Joined& joined = capture ? own.in_capture : own.in_step;
  state.joined_.recording = joined.recording.get();
  state.joined_.track = joined.track.get();
  state.joined_.asks_each_time = !own.captures.empty();
}

PrivateRecording::PrivateRecording(std::shared_ptr<Recording> recording) {
  membership().private_recording = std::move(recording);
  ThreadState::as_it_is().joined_.epoch = kNoEpoch;
  rejoin(ThreadState::as_it_is());
}

PrivateRecording::~PrivateRecording() {
  membership().private_recording.reset();
  ThreadState::as_it_is().joined_.epoch = kNoEpoch;
  rejoin(ThreadState::as_it_is());
}

}  // namespace flopwatch::detail
