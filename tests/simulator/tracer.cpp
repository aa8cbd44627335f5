#include "tests/simulator/tracer.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "tests/simulator/record_sizes.h"

namespace flopwatch::sim::tracer {
namespace {

using Fault = Launch::Fault;

struct Function {
  Domain domain;
  uint32_t id;
  const char* name;
};
constexpr Function kFunctions[] = {
#include "functions.inc"
};

thread_local const Call* innermost = nullptr;

// The runtime's functions have their version after their names, as in "cudaMalloc_v3020".
uint32_t id_of(Domain domain, const char* name) {
  static auto* const known = new std::unordered_map<const char*, uint32_t>;
  const auto [entry, is_new] = known->try_emplace(name);
  if (!is_new) return entry->second;
  std::string_view plain = name;
  if (plain.starts_with("__")) plain.remove_prefix(2);
  for (const Function& function : kFunctions) {
    const std::string_view listed = function.name;
    if (function.domain == domain &&
        plain == (domain == Domain::runtime ? listed.substr(0, listed.rfind("_v")) : listed))
      entry->second = function.id;
  }
  return entry->second;
}

CUpti_ActivityKind kind_of(Domain domain) {
  return domain == Domain::driver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
}

Buffer* buffer_with_room(pid_t thread, size_t size) {
  State& s = state();
  if (thread != 0 && !s.has_buffers_by_thread) thread = 1;
  for (Buffer& buffer : s.buffers) {
    if (buffer.thread != thread || buffer.is_full) continue;
    if (buffer.used + size <= buffer.size) return &buffer;
    buffer.is_full = true;
  }
  Buffer buffer{.thread = thread, .is_of_other_client = s.is_taken_over};
  size_t max_records = 0;
  s.request(&buffer.bytes, &buffer.size, &max_records);
  if (!buffer.bytes && version() < 27) crash("a request for a buffer was declined");
  if (!buffer.bytes) return nullptr;
  if (reinterpret_cast<uintptr_t>(buffer.bytes) % 8 != 0) crash("a buffer is misaligned");
  if (s.expects_zeroed_buffers &&
      (buffer.bytes[0] != 0 || std::memcmp(buffer.bytes, buffer.bytes + 1, buffer.size - 1) != 0))
    crash("a buffer that was promised zeroed is not");
  return &s.buffers.emplace_back(std::move(buffer));
}

// `end` is that of the work, if the record is of any.
void write(std::string_view bytes, pid_t thread, std::optional<Time> end = std::nullopt) {
  if (!state().request || machine().settings.records_nothing) return;
  Buffer* buffer = buffer_with_room(thread, bytes.size());
  if (!buffer) {
    ++state().dropped;
    return;
  }
  std::memcpy(buffer->bytes + buffer->used, bytes.data(), bytes.size());
  if (end) buffer->work.emplace_back(buffer->used, *end);
  if (end && buffer->is_of_other_client) ++state().kernels_of_other_client;
  buffer->used += bytes.size();
}

template <typename Record>
std::string bytes_of(const Record& record) {
  std::string bytes(reinterpret_cast<const char*>(&record), sizeof(record));
  bytes.resize(record_size(record.kind, version()));
  return bytes;
}

std::pair<uint64_t, uint64_t> recorded_times(const Work& work, Time start) {
  const double length = static_cast<double>(work.duration) * machine().settings.time_scale;
  const uint64_t from = stamp(start);
  const uint64_t to = stamp(start + std::llround(length));
  if (work.fault == Fault::zero_times) return {0, 0};
  if (work.fault == Fault::reversed) return {to, from};
  if (work.fault == Fault::far_times) return {2 * from, 2 * to};
  return {from, to};
}

void write_activity(const Work& work, Stream stream, Time start, uint32_t graph,
                    uint32_t correlation) {
  State& s = state();
  const auto emit = [&](auto record) {
    if (!s.kinds.contains(record.kind) || work.fault == Fault::lost) return;
    if (work.fault == Fault::dropped) {
      ++s.dropped;
      return;
    }
    const auto [from, to] = recorded_times(work, start);
    record.start = from;
    record.end = to;
    record.deviceId = stream.gpu;
    record.contextId = 1 + stream.gpu;
    record.streamId = 7 + stream.id;
    record.correlationId = correlation;
    record.graphId = graph;
    if (const int flushes = machine().settings.late_by_flushes; flushes > 0) {
      s.late.push_back({bytes_of(record), start + work.duration, flushes});
    } else {
      write(bytes_of(record), this_thread(), start + work.duration);
    }
  };
  switch (work.kind) {
    case Work::Kind::kernel:
      emit(CUpti_ActivityKernel10{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                  .gridX = 1,
                                  .gridY = 1,
                                  .gridZ = 1,
                                  .blockX = 1,
                                  .blockY = 1,
                                  .blockZ = 1,
                                  .name = work.name});
      break;
    case Work::Kind::copy:
      emit(CUpti_ActivityMemcpy6{.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = work.direction});
      break;
    case Work::Kind::peer_copy:
      emit(CUpti_ActivityMemcpyPtoP4{.kind = CUPTI_ACTIVITY_KIND_MEMCPY2});
      break;
    case Work::Kind::fill:
      emit(CUpti_ActivityMemset4{.kind = CUPTI_ACTIVITY_KIND_MEMSET});
  }
}

// It spins, since a sleep of microseconds takes far longer.
void spend_on_launch() {
  const Settings& settings = machine().settings;
  if (settings.launch_cost_us == 0 ||
      !state().kinds.contains(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL))
    return;
  const Time start = now();
  const double seconds = static_cast<double>(start - state().loaded_at) / 1e9;
  const double us = settings.launch_cost_us + (settings.launch_cost_growth_us * seconds);
  while (now() < start + nanoseconds(us / 1000)) {
  }
}

}  // namespace

State& state() {
  static auto* const instance = new State;
  return *instance;
}

void reset() {
  const int64_t life = state().life + 1;
  state() = {};
  state().life = life;
  state().next_correlation = machine().settings.first_correlation;
}

uint32_t version() {
  return machine().settings.version == 0 ? CUPTI_API_VERSION : machine().settings.version;
}

const char* name_of(Domain domain, uint32_t function) {
  static const auto* const names = [] {
    auto* made = new std::map<std::pair<Domain, uint32_t>, const char*>;
    for (const Function& each : kFunctions)
      made->emplace(std::pair(each.domain, each.id), each.name);
    return made;
  }();
  const auto found = names->find({domain, function});
  return found == names->end() ? nullptr : found->second;
}

// A client's own clock, such as torch.profiler's ticks, is taken to run at a steady rate.
uint64_t stamp(Time time) {
  const CUpti_TimestampCallbackFunc clock = state().clock;
  if (!clock) return time + offset_of(machine().settings.clock);
  static const std::pair<Time, uint64_t> origin{now(), clock()};
  static const double ticks_per_ns = [&] {
    usleep(20'000);
    return static_cast<double>(clock() - origin.second) / static_cast<double>(now() - origin.first);
  }();
  return origin.second + std::llround(static_cast<double>(time - origin.first) * ticks_per_ns);
}

uint8_t direction_of_copy(bool from_gpu, bool to_gpu) {
  if (!to_gpu) return CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  return from_gpu ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
}

Call::Call(Domain domain, const char* name, std::optional<uint32_t> correlation)
    : domain_(domain),
      name_(name),
      correlation_(correlation ? *correlation : state().next_correlation++),
      outer_(std::exchange(innermost, this)) {
  const State& s = state();
  const bool is_kind_on = s.kinds.contains(kind_of(domain));
  if (!is_kind_on && s.switched.empty()) return;
  function_ = id_of(domain, name);
  const auto switched = s.switched.find({domain, function_});
  if (!(switched == s.switched.end() ? is_kind_on : switched->second)) return;
  start_ = now();
  if (!s.kinds.contains(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION)) return;
  for (const auto& [key, stack] : s.ids) {
    if (key.first != this_thread() || stack.empty()) continue;
    write(bytes_of(CUpti_ActivityExternalCorrelation{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                                     key.second, stack.back(), correlation_}),
          this_thread());
  }
}

Call::~Call() {
  innermost = outer_;
  if (!start_) return;
  if (std::string_view(name_) == "cudaGetDevice") ++state().idle_call_records;
  write(bytes_of(CUpti_ActivityAPI{kind_of(domain_), function_, stamp(*start_), stamp(now()),
                                   static_cast<uint32_t>(getpid()),
                                   static_cast<uint32_t>(pthread_self()), correlation_,
                                   static_cast<uint32_t>(result)}),
        this_thread());
  // A reader must also step over a kind that it has not asked for.
  if (correlation_ % 1000 == 3 && !state().clock)
    write(bytes_of(CUpti_ActivityOverhead3{.kind = CUPTI_ACTIVITY_KIND_OVERHEAD}), this_thread());
}

void write_work(const Work& work, Stream stream, Time start, uint32_t graph) {
  using Nesting = Settings::Nesting;
  if (graph != 0 && state().has_lost_graphs) return;
  if (work.kind == Work::Kind::kernel && graph == 0) spend_on_launch();
  const Nesting nesting = machine().settings.nesting;
  std::optional<Call> nested;
  if (nesting != Nesting::none && innermost->domain_ == Domain::runtime && graph == 0 &&
      work.kind == Work::Kind::kernel) {
    nested.emplace(
        Domain::driver, "cuLaunchKernel",
        nesting == Nesting::same_id ? std::optional(innermost->correlation_) : std::nullopt);
  }
  write_activity(work, stream, start, graph, innermost->correlation_);
}

void deliver(bool is_forced) {
  State& s = state();
  if (s.withholds) return;
  const Time time = now();
  const auto is_unfinished = [&](const auto& work) { return work.second > time; };
  const auto going = std::ranges::stable_partition(s.buffers, [&](const Buffer& buffer) {
    return !is_forced && std::ranges::any_of(buffer.work, is_unfinished);
  });
  if (machine().settings.reverses_buffers) std::ranges::reverse(going);
  for (const Buffer& buffer : going) {
    // Every record of work has its start and its end at the same place.
    for (const auto& work : buffer.work) {
      if (is_unfinished(work))
        std::memset(buffer.bytes + work.first + offsetof(CUpti_ActivityKernel10, start), 0, 16);
    }
    s.complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
  }
  s.buffers.erase(going.begin(), going.end());
}

void write_late_records() {
  const Time time = now();
  std::erase_if(state().late, [&](LateRecord& late) {
    if (late.end > time || late.flushes_left-- > 0) return false;
    write(late.bytes, 0);
    return true;
  });
}

}  // namespace flopwatch::sim::tracer
