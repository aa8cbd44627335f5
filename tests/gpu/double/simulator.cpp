#include "tests/gpu/double/simulator.h"

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <set>

namespace flopwatch::sim {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

struct State {
  Settings settings;
  std::atomic<int64_t> now = 1'000 * kSecond;
  std::atomic<int64_t> wall_offset = 1'800'000'000 * kSecond;
  std::atomic<int64_t> synchronizations = 0;
  std::atomic<Observer*> observer = nullptr;
  std::mutex mutex;
  std::map<Stream, int64_t> busy_until;
  std::set<Stream> capturing;
};

State& state() {
  static auto* instance = new State;
  return *instance;
}

int64_t nanoseconds(double ms) { return std::llround(ms * 1e6); }

void advance_to(int64_t time) {
  if (const int64_t now = state().now; time > now) state().now += time - now;
  if (Observer* observer = state().observer) observer->on_time_passed();
}

}  // namespace

void configure(const Settings& settings) {
  drain();
  state().settings = settings;
  state().synchronizations = 0;
}

const Settings& settings() { return state().settings; }

int64_t read_clock(clockid_t clock) {
  return ++state().now + (clock == CLOCK_REALTIME ? state().wall_offset.load() : 0);
}

void set_wall_clock_by(double ms) { state().wall_offset += nanoseconds(ms); }

void host(double ms) { advance_to(state().now + nanoseconds(ms)); }

void launch(const Launch& launch) {
  int64_t start = -1;
  if (launch.fault != Launch::Fault::refused && !is_capturing(launch.stream)) {
    start = finish_of(launch.stream);
    hold_until(launch.stream, start + (launch.nodes * nanoseconds(launch.ms)));
  }
  if (Observer* observer = state().observer) {
    observer->on_call("cudaGetDevice_v3020");
    observer->on_launch(launch, start);
  }
}

int64_t finish_of(Stream stream) {
  const std::scoped_lock lock(state().mutex);
  return std::max<int64_t>(state().busy_until[stream], state().now);
}

void hold_until(Stream stream, int64_t time) {
  const std::scoped_lock lock(state().mutex);
  int64_t& until = state().busy_until[stream];
  until = std::max(until, time);
}

void drain() {
  std::unique_lock lock(state().mutex);
  int64_t last = 0;
  for (const auto& [stream, until] : state().busy_until) last = std::max(last, until);
  lock.unlock();
  advance_to(last);
}

void synchronize(int64_t until) {
  ++state().synchronizations;
  advance_to(until);
}

int64_t synchronizations() { return state().synchronizations; }

void set_capturing(Stream stream, bool capturing) {
  if (Observer* observer = state().observer) {
    observer->on_call(capturing ? "cudaStreamBeginCapture_v10000" : "cudaStreamEndCapture_v10000");
  }
  const std::scoped_lock lock(state().mutex);
  state().capturing.erase(stream);
  if (capturing) state().capturing.insert(stream);
}

bool is_capturing(Stream stream) {
  const std::scoped_lock lock(state().mutex);
  return state().capturing.contains(stream);
}

bool is_any_capturing() {
  const std::scoped_lock lock(state().mutex);
  return !state().capturing.empty();
}

void observe(Observer* observer) { state().observer = observer; }

void violation(const char* rule) {
  std::cerr << "the simulated GPU refuses: " << rule << '\n';
  std::abort();
}

}  // namespace flopwatch::sim
