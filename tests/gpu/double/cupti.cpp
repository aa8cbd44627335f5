// The double of libcupti.so.13. It aborts where the real one would crash, deadlock or misbehave.
#include "tests/gpu/double/cupti.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tests/gpu/double/record_bytes.h"
#include "tests/gpu/double/simulator.h"

namespace flopwatch::sim::cupti {
namespace {

using Request = void(uint8_t**, size_t*, size_t*);
using Complete = void(void*, uint32_t, uint8_t*, size_t, size_t);
using Fault = Launch::Fault;
using Kind = Launch::Kind;

struct Function {
  uint32_t kind;  // kDriver or kRuntime.
  uint32_t id;
  const char* name;
};
constexpr Function kFunctions[] = {
    {kRuntime, 17, "cudaGetDevice_v3020"},
    {kRuntime, 41, "cudaMemcpyAsync_v3020"},
    {kRuntime, 51, "cudaMemsetAsync_v3020"},
    {kRuntime, 211, "cudaLaunchKernel_v7000"},
    {kRuntime, 311, "cudaGraphLaunch_v10000"},
    {kRuntime, 315, "cudaStreamBeginCapture_v10000"},
    {kRuntime, 319, "cudaStreamEndCapture_v10000"},
    {kDriver, 304, "cuCtxGetCurrent"},
    {kDriver, 307, "cuLaunchKernel"},
};

const Function& function_named(std::string_view name) {
  return *std::ranges::find(kFunctions, name, &Function::name);
}

struct Buffer {
  pid_t thread;  // 0 for CUPTI's own.
  uint8_t* bytes = nullptr;
  size_t size = 0;
  size_t used = 0;
  bool is_full = false;
  bool is_of_other_client = false;
  int64_t finish = 0;                                 // Of its last work.
  std::vector<std::pair<size_t, int64_t>> work = {};  // Offsets and finishes.
};

struct LateRecord {
  RecordBytes record;
  int64_t finish;
  int flushes_left;
};

struct State {
  std::map<std::string, int> calls;
  Request* request = nullptr;
  Complete* complete = nullptr;
  std::set<uint32_t> kinds;
  std::set<std::pair<uint32_t, uint32_t>> filtered;
  std::map<uint32_t, uint8_t> attributes;
  std::map<std::pair<pid_t, uint32_t>, std::vector<uint64_t>> ids;
  std::vector<Buffer> buffers;
  std::vector<LateRecord> late;
  uint32_t correlation = settings().first_correlation;
  size_t dropped = 0;
  int64_t flushes = 0;
  int64_t idle_call_records = 0;
  int64_t kernels = 0;
  bool has_subscriber = false;
  bool counts_ticks = false;
  bool is_taken_over = false;
  bool withholds = false;
  int64_t life = 0;  // Counts the resets, so that no late delivery reaches the next test.
  bool has_traced_capture = false;
  bool has_lost_graphs = false;  // The kinds of calls have been off since such a capture.
};

State& state() {
  static auto* instance = new State;
  return *instance;
}

pid_t this_thread() {
  thread_local const pid_t id = gettid();
  return id;
}

// The callbacks run under it too.
class Lock {
 public:
  Lock() {
    if (std::exchange(is_held, true)) violation("CUPTI was called from one of its callbacks");
    if (getpid() != first_process()) violation("CUPTI was called in a forked child");
    mutex.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    mutex.unlock();
    is_held = false;
  }

 private:
  static pid_t first_process() {
    static const pid_t process = getpid();
    return process;
  }
  static inline std::mutex mutex;
  static inline thread_local bool is_held = false;
};

// Runs one of the API's functions, unless the settings make it fail.
template <typename Body>
int api(const std::string& name, Body body) {
  const Lock lock;
  const auto& failures = settings().failures;
  for (const std::string& key : {name, name + "#" + std::to_string(++state().calls[name])}) {
    if (const auto failure = failures.find(key); failure != failures.end()) return failure->second;
  }
  return body(state());
}

int64_t stamp(int64_t monotonic) {
  if (state().counts_ticks) return 3 * monotonic;
  constexpr int64_t kMicrosecond = 1000;  // Reading a clock moves it a little.
  const int64_t offset = read_clock(settings().clock) - read_clock(CLOCK_MONOTONIC);
  return monotonic + ((offset + (kMicrosecond / 2)) / kMicrosecond * kMicrosecond);
}

Buffer* buffer_with_room(pid_t thread, size_t size) {
  State& s = state();
  if (thread != 0 && s.attributes[9] == 0) thread = 1;
  for (Buffer& buffer : s.buffers) {
    if (buffer.thread != thread || buffer.is_full) continue;
    if (buffer.used + size <= buffer.size) return &buffer;
    buffer.is_full = true;
  }
  Buffer buffer{thread};
  buffer.is_of_other_client = s.is_taken_over;
  size_t max_records = 0;
  s.request(&buffer.bytes, &buffer.size, &max_records);
  if (!buffer.bytes && settings().version < 27) violation("a request for a buffer was declined");
  if (!buffer.bytes) return nullptr;
  if (reinterpret_cast<uintptr_t>(buffer.bytes) % 8 != 0) violation("a buffer is misaligned");
  const bool is_dirty =
      buffer.bytes[0] != 0 || std::memcmp(buffer.bytes, buffer.bytes + 1, buffer.size - 1) != 0;
  if (s.attributes[5] != 0 && is_dirty) violation("a buffer that was promised zeroed is not");
  return &s.buffers.emplace_back(std::move(buffer));
}

void write(const RecordBytes& record, pid_t thread, int64_t finish = 0) {
  if (!state().request || settings().records_nothing) return;
  const size_t size = record_size(record.kind, settings().version);
  Buffer* buffer = buffer_with_room(thread, size);
  if (!buffer) {
    ++state().dropped;
    return;
  }
  std::memcpy(buffer->bytes + buffer->used, record.bytes.data(), size);
  if (finish > 0) buffer->work.emplace_back(buffer->used, finish);
  state().kernels += finish > 0 && buffer->is_of_other_client ? 1 : 0;
  buffer->finish = std::max(buffer->finish, finish);
  buffer->used += size;
}

enum class Delivery : uint8_t { full_and_finished, finished, all };

void deliver(Delivery which) {
  State& s = state();
  if (s.withholds) return;
  const int64_t now = read_clock(CLOCK_MONOTONIC);
  const auto stays = [&](const Buffer& buffer) {
    if (which == Delivery::all) return false;
    return buffer.finish > now || (which == Delivery::full_and_finished && !buffer.is_full);
  };
  const auto going = std::ranges::stable_partition(s.buffers, stays);
  if (settings().reverses_buffers) std::ranges::reverse(going);
  for (const Buffer& buffer : going) {
    for (const auto& [offset, finish] : buffer.work) {
      if (finish > now) std::memset(buffer.bytes + offset + 16, 0, 16);
    }
    s.complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
  }
  s.buffers.erase(going.begin(), going.end());
}

void write_late_records() {
  const int64_t now = read_clock(CLOCK_MONOTONIC);
  std::erase_if(state().late, [&](LateRecord& late) {
    if (late.finish > now || late.flushes_left-- > 0) return false;
    write(late.record, 0);
    return true;
  });
}

void write_work(const Launch& launch, int64_t start, uint32_t correlation) {
  State& s = state();
  uint32_t kind = kKernel;
  if (launch.kind == Kind::copy) kind = kCopy;
  if (launch.kind == Kind::peer_copy) kind = kPeerCopy;
  if (launch.kind == Kind::fill) kind = kFill;
  if (start < 0 || !s.kinds.contains(kind) || launch.fault == Fault::lost) return;
  if (launch.kind == Kind::graph && s.has_lost_graphs) return;
  if (launch.fault == Fault::dropped) {
    ++s.dropped;
    return;
  }
  const int64_t length = std::llround(launch.ms * 1e6);
  for (int node = 0; node < launch.nodes; ++node, start += length) {
    int64_t from = stamp(start);
    int64_t to = from + std::llround(static_cast<double>(length) * settings().time_scale);
    if (launch.fault == Fault::zero_times) from = to = 0;
    if (launch.fault == Fault::reversed) std::swap(from, to);
    if (launch.fault == Fault::far_times) std::tie(from, to) = std::pair(2 * from, 2 * to);
    RecordBytes record = work_record({kind, from, to, static_cast<uint32_t>(launch.stream.gpu),
                                      static_cast<uint32_t>(launch.stream.id) + 7, correlation,
                                      launch.kind == Kind::graph ? 1U : 0U, launch.name});
    if (kind == kCopy) record.put<uint8_t>(4, launch.is_from_host ? 1 : 8);
    if (settings().late_by_flushes > 0) {
      s.late.push_back({record, start + length, settings().late_by_flushes});
    } else {
      write(record, this_thread(), start + length);
    }
  }
}

// Writes the correlation records, then what `inside` writes, then the call's own.
template <typename Inside>
void write_call(const Function& function, uint32_t correlation, uint32_t result, Inside inside) {
  State& s = state();
  const bool is_on =
      s.kinds.contains(function.kind) && !s.filtered.contains({function.kind, function.id});
  const int64_t start = stamp(read_clock(CLOCK_MONOTONIC));
  for (const auto& [key, stack] : s.ids) {
    if (is_on && s.kinds.contains(kCorrelation) && key.first == this_thread() && !stack.empty()) {
      write(correlation_record(key.second, stack.back(), correlation), this_thread());
    }
  }
  inside();
  if (!is_on) return;
  s.idle_call_records += function.id == 17 ? 1 : 0;
  write(call_record({function.kind, function.id, start, stamp(read_clock(CLOCK_MONOTONIC)),
                     static_cast<uint32_t>(this_thread()), correlation, result}),
        this_thread());
}

const Function& function_of(Kind kind) {
  if (kind == Kind::kernel) return function_named("cudaLaunchKernel_v7000");
  if (kind == Kind::driver_kernel) return function_named("cuLaunchKernel");
  if (kind == Kind::graph) return function_named("cudaGraphLaunch_v10000");
  return function_named(kind == Kind::fill ? "cudaMemsetAsync_v3020" : "cudaMemcpyAsync_v3020");
}

class Tracer final : public Observer {
  void on_launch(const Launch& launch, int64_t start) override {
    const Lock lock;
    const uint32_t outer = state().correlation++;
    const uint32_t result = launch.fault == Fault::refused ? 9 : 0;
    write_call(function_of(launch.kind), outer, result, [&] {
      if (launch.kind != Kind::kernel || settings().nesting == Settings::Nesting::none) {
        write_work(launch, start, outer);
        return;
      }
      const bool has_own_id = settings().nesting == Settings::Nesting::own_id;
      const uint32_t inner = has_own_id ? state().correlation++ : outer;
      write_call(function_of(Kind::driver_kernel), inner, result,
                 [&] { write_work(launch, start, inner); });
    });
    // A kind that nobody asked for.
    if (outer % 1000 == 3 && !state().kinds.empty()) write(RecordBytes(kOverhead), this_thread());
  }

  void on_call(const char* function) override {
    const Lock lock;
    state().has_traced_capture |= is_any_capturing() && state().kinds.contains(kRuntime);
    write_call(function_named(function), state().correlation++, 0, [] {});
  }

  void on_time_passed() override {
    if (const Lock lock; std::ranges::none_of(state().buffers, &Buffer::is_full)) return;
    std::thread([] {
      const Lock lock;
      deliver(Delivery::full_and_finished);
    }).join();
  }
};

int switch_function(uint32_t kind, uint32_t function, uint8_t on) {
  return api(kind == kDriver ? "cuptiActivityEnableDriverApi" : "cuptiActivityEnableRuntimeApi",
             [&](State& s) {
               // Switching one on while its kind is off succeeds, and records nothing.
               s.filtered.erase({kind, function});
               if (on == 0) s.filtered.insert({kind, function});
               return 0;
             });
}

}  // namespace

void reset() {
  static auto* const tracer = new Tracer;
  observe(tracer);
  const Lock lock;
  const int64_t life = state().life + 1;
  state() = {};
  state().life = life;
}

void take_over(bool changes_clock) {
  const Lock lock;
  State& s = state();
  s.request = [](uint8_t** buffer, size_t* size, size_t* /*max_records*/) {
    static std::vector<std::vector<uint8_t>> kept;
    *size = 1U << 20U;
    *buffer = kept.emplace_back(*size).data();
  };
  s.complete = [](void*, uint32_t, uint8_t*, size_t, size_t) {};
  s.kinds.insert({kKernel, kRuntime});
  s.is_taken_over = true;
  s.counts_ticks = changes_clock;
  s.kernels = 0;
}

int64_t end_takeover() {
  const Lock lock;
  deliver(Delivery::all);
  state().kinds.clear();
  state().is_taken_over = false;
  return state().kernels;
}

void deliver_foreign_buffer() {
  const Lock lock;
  std::vector<uint8_t> bytes(256, 0xAB);
  state().complete(nullptr, 0, bytes.data(), bytes.size(), bytes.size());
}

void withhold_buffers(bool withhold) {
  const Lock lock;
  state().withholds = withhold;
  if (!withhold) deliver(Delivery::finished);
}

Status status() {
  const Lock lock;
  State& s = state();
  return {s.kinds,   s.has_subscriber,    s.attributes[5] != 0,
          s.flushes, s.idle_call_records, std::ssize(s.ids[{this_thread(), 5}])};
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuptiGetVersion(uint32_t* version) {
  *version = settings().version;
  return api("cuptiGetVersion", [](State&) { return 0; });
}

int cuptiGetResultString(int result, const char** name) {
  *name = result == 15 ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_UNKNOWN";
  return 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char** name) {
  for (const Function& function : kFunctions) {
    if (function.kind != (domain == 1 ? kDriver : kRuntime) || function.id != id) continue;
    *name = function.name;
    return 0;
  }
  return 1;
}

int cuptiGetTimestamp(uint64_t* time) {
  return api("cuptiGetTimestamp", [&](State&) {
    *time = stamp(read_clock(CLOCK_MONOTONIC));
    return 0;
  });
}

int cuptiSubscribe(void** /*handle*/, void* /*callback*/, void* /*data*/) {
  return api("cuptiSubscribe",
             [](State& s) { return std::exchange(s.has_subscriber, true) ? 39 : 0; });
}

int cuptiUnsubscribe(void* /*handle*/) {
  if (const Lock lock; !std::exchange(state().has_subscriber, false)) return 1;
  return api("cuptiUnsubscribe", [](State&) { return 0; });
}

int cuptiActivitySetAttribute(uint32_t attribute, const size_t* size, const void* value) {
  return api("cuptiActivitySetAttribute", [&](State& s) {
    if (*size != 1) return 10;
    const uint8_t wanted = *static_cast<const uint8_t*>(value);
    if (attribute == 9 && s.request && wanted != s.attributes[9]) {
      violation("per-thread buffers were asked for after the callbacks");
    }
    s.attributes[attribute] = wanted;
    return 0;
  });
}

int cuptiActivityRegisterCallbacks(Request* request, Complete* complete) {
  return api("cuptiActivityRegisterCallbacks", [&](State& s) {
    if (!request || !complete) return 1;
    s.request = request;
    s.complete = complete;
    return 0;
  });
}

int cuptiActivityEnable(uint32_t kind) {
  return api("cuptiActivityEnable", [&](State& s) {
    const bool is_kernel = kind == kKernel || kind == kSerialKernel;
    if (is_kernel && s.kinds.contains(kKernel + kSerialKernel - kind)) return 14;
    if (kind == kSerialKernel) violation("kind 3 runs kernels one at a time");
    s.kinds.insert(kind);
    std::erase_if(s.filtered, [&](const auto& function) { return function.first == kind; });
    return 0;
  });
}

int cuptiActivityDisable(uint32_t kind) {
  return api("cuptiActivityDisable", [&](State& s) {
    if (s.is_taken_over) violation("a kind was disabled under another client");
    s.kinds.erase(kind);
    s.has_lost_graphs |= s.has_traced_capture && (kind == kRuntime || kind == kDriver);
    return 0;
  });
}

int cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) {
  return switch_function(kDriver, id, on);
}

int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t on) {
  return switch_function(kRuntime, id, on);
}

int cuptiActivityPushExternalCorrelationId(uint32_t kind, uint64_t id) {
  return api("cuptiActivityPushExternalCorrelationId", [&](State& s) {
    if (kind == 0 || kind > 5) return 1;
    s.ids[{this_thread(), kind}].push_back(id);
    return 0;
  });
}

int cuptiActivityPopExternalCorrelationId(uint32_t kind, uint64_t* id) {
  return api("cuptiActivityPopExternalCorrelationId", [&](State& s) {
    std::vector<uint64_t>& stack = s.ids[{this_thread(), kind}];
    if (stack.empty()) return 18;
    *id = stack.back();
    stack.pop_back();
    return 0;
  });
}

int cuptiActivityFlushAll(uint32_t flags) {
  return api("cuptiActivityFlushAll", [&](State& s) {
    if (!s.complete) return 7;
    if (flags != 0 && s.is_taken_over) violation("a flush was forced under another client");
    ++s.flushes;
    write_late_records();
    const Delivery which = flags == 0 ? Delivery::finished : Delivery::all;
    if (!settings().delivers_after_flush) {
      deliver(which);
      return 0;
    }
    std::thread([which, life = s.life] {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      const Lock lock;
      if (state().life == life) deliver(which);
    }).detach();
    return 0;
  });
}

int cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, uint8_t** record) {
  if (!buffer) return 1;
  const auto kind_at = [](const uint8_t* place) {
    uint32_t kind = 0;
    std::memcpy(&kind, place, sizeof(kind));
    return kind;
  };
  uint8_t* next = *record ? *record + record_size(kind_at(*record), settings().version) : buffer;
  if (next >= buffer + used) return 12;
  *record = next;
  return kind_at(next) == 0 ? 21 : 0;
}

int cuptiActivityGetNumDroppedRecords(void* /*context*/, uint32_t /*stream*/, size_t* count) {
  return api("cuptiActivityGetNumDroppedRecords", [&](State& s) {
    *count = std::exchange(s.dropped, 0);
    return 0;
  });
}

int cuptiActivityRegisterTimestampCallback(void* /*callback*/) {
  violation("a timestamp callback can never be removed");
}

int cuptiFinalize() { violation("cuptiFinalize detaches every client"); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace flopwatch::sim::cupti
