#include "tests/simulator/machine.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/simulator/tracer.h"

namespace flopwatch::sim {
namespace {

constinit std::mutex mutex;
constinit thread_local bool holds_lock = false;

// 0 while the real clock serves.
constinit std::atomic<Time> virtual_time = 0;
constinit std::atomic<Time> wall_clock_jumps = 0;

Time read_system_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

double from_environment(const char* name, double otherwise) {
  const char* text = std::getenv(name);
  return text ? std::strtod(text, nullptr) : otherwise;
}

// These are an H100's, and hold until a test gives its own.
Settings settings_in_real_time() {
  const double kernel_ms = from_environment("SIMULATOR_KERNEL_US", 2) / 1000;
  return {.gpus = static_cast<int>(from_environment("SIMULATOR_GPUS", 1)),
          .product_ms = kernel_ms,
          .tflops = from_environment("SIMULATOR_TFLOPS", 600),
          .other_op_ms = kernel_ms,
          .copy_gbs = 50,
          .latency_ms = 0.003,
          .queue_depth = 1024,
          .launch_cost_us = from_environment("SIMULATOR_CUPTI_US", 0),
          .launch_cost_growth_us = from_environment("SIMULATOR_CUPTI_GROWTH_US", 0)};
}

}  // namespace

Lock::Lock() {
  if (std::exchange(holds_lock, true)) crash("CUDA or CUPTI was called from a callback of CUPTI");
  mutex.lock();
}

Lock::~Lock() {
  mutex.unlock();
  holds_lock = false;
}

Machine& machine() {
  static Machine* const instance = [] {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                   [] {
                     machine().is_fork = !machine().contexts.empty();
                     mutex.unlock();
                   });
    auto* made = new Machine;
    made->settings = settings_in_real_time();
    return made;
  }();
  return *instance;
}

// ---- Time

Time now() { return virtual_time == 0 ? read_system_clock(CLOCK_MONOTONIC) : ++virtual_time; }

Time nanoseconds(double ms) { return std::llround(ms * 1e6); }

Time offset_of(clockid_t clock) {
  // Of two readings the second is the better, since the first may have to load code.
  const auto measure = [] {
    const Time wall = read_system_clock(CLOCK_REALTIME);
    return wall - read_system_clock(CLOCK_MONOTONIC);
  };
  static const Time at_start = std::max(measure(), measure());
  return clock == CLOCK_REALTIME ? at_start + wall_clock_jumps : 0;
}

int64_t read_clock(clockid_t clock) { return now() + offset_of(clock); }

void set_wall_clock_by(double ms) { wall_clock_jumps += nanoseconds(ms); }

void wait_until(Time time) {
  if (virtual_time != 0) {
    virtual_time += std::max<Time>(0, time - virtual_time);
    return;
  }
  // A sleep may last too long by about this much, so the rest of the wait is busy.
  constexpr Time kSleepsError = 100'000;
  mutex.unlock();
  std::this_thread::sleep_for(std::chrono::nanoseconds(time - now() - kSleepsError));
  while (now() < time) {
  }
  mutex.lock();
}

void synchronize(Time time) {
  ++machine().notes["sync"];
  wait_until(time);
}

Time idle_at(std::optional<int> gpu) {
  Time time = 0;
  for (const auto& [stream, queue] : machine().queues) {
    if (stream.gpu == gpu.value_or(stream.gpu)) time = std::max(time, queue.free_at);
  }
  return time;
}

void host(double ms) {
  const Lock lock;
  wait_until(now() + nanoseconds(ms));
}

void drain() {
  const Lock lock;
  wait_until(idle_at(std::nullopt));
}

void configure(const Settings& settings) {
  const Lock lock;
  if (virtual_time == 0) virtual_time = now();
  wait_until(idle_at(std::nullopt));
  machine().settings = settings;
  machine().calls.clear();
  machine().notes.clear();
  machine().log.reset();
  tracer::reset();
}

// ---- Work

int& current_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

pid_t this_thread() {
  thread_local const pid_t id = gettid();
  return id;
}

Queue& queue_of(Stream stream) {
  return machine().queues.try_emplace(stream, Queue{stream}).first->second;
}

// The three lowest handles all stand for the default stream.
Queue& queue_of(const void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) <= 2) return queue_of(Stream{current_gpu()});
  return *static_cast<Queue*>(const_cast<void*>(handle));
}

void* handle_of(Stream stream) {
  const Lock lock;
  return stream.id == 0 ? nullptr : &queue_of(stream);
}

void run(Queue& queue, const Work& work, uint32_t graph) {
  if (queue.capture) {
    queue.capture->nodes.push_back(work);
    return;
  }
  const Settings& settings = machine().settings;
  if (graph == 0 && queue.ends.size() >= settings.queue_depth) wait_until(queue.ends.front());
  const Time launched = now();
  while (!queue.ends.empty() && queue.ends.front() <= launched) queue.ends.pop_front();
  const Time start = std::max(queue.free_at, launched + nanoseconds(settings.latency_ms));
  queue.free_at = start + work.duration;
  if (graph == 0) queue.ends.push_back(queue.free_at);
  if (work.effect) work.effect();
  if (auto& log = machine().log)
    log->push_back({launched, start, queue.free_at, queue.stream, work.name ? work.name : ""});
  tracer::write_work(work, queue.stream, start, graph);
}

int64_t finish_of(Stream stream) {
  const Lock lock;
  return std::max(queue_of(stream).free_at, now());
}

void hold_until(Stream stream, int64_t time) {
  const Lock lock;
  Time& free_at = queue_of(stream).free_at;
  free_at = std::max(free_at, time);
}

const char* keep(std::string name) {
  static auto* const names = new std::set<std::string>;
  return names->insert(std::move(name)).first->c_str();
}

const Block* block_at(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const auto after = machine().blocks.upper_bound(byte);
  if (after == machine().blocks.begin()) return nullptr;
  const auto& [start, block] = *std::prev(after);
  return byte < start + block.size ? &block : nullptr;
}

// ---- What the program has done

std::vector<Ran> take_log() {
  const Lock lock;
  return std::exchange(machine().log, std::vector<Ran>()).value_or(std::vector<Ran>());
}

std::map<std::string, int64_t> counts() {
  const Lock lock;
  std::map<std::string, int64_t> all = machine().notes;
  for (const auto& [name, calls] : machine().calls) all[name] += calls;
  return all;
}

std::set<std::string> take_violations() {
  const Lock lock;
  return std::exchange(machine().violations, {});
}

int64_t live_events() {
  const Lock lock;
  return machine().live_events;
}

void fail(const std::string& function, int result) {
  const Lock lock;
  machine().settings.failures[function] = result;
}

void note_violation(const std::string& what) {
  if (machine().violations.insert(what).second)
    std::fprintf(stderr, "the simulated GPU refuses: %s\n", what.c_str());
}

void crash(const char* rule) {
  std::fprintf(stderr, "the simulated GPU refuses: %s\n", rule);
  std::abort();
}

}  // namespace flopwatch::sim
