// Two simulated GPUs on a virtual clock. The host's time passes only in `host` and `synchronize`,
// so it runs ahead of the GPUs, and a test decides when their work has finished. Thread-safe.
#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <string>

namespace flopwatch::sim {

inline constexpr int kGpus = 2;

struct Settings {
  std::string gpu_name = "NVIDIA H100 80GB HBM3";
  int multiprocessors = 132;
  // What an op on tensors launches. One that takes no time launches nothing.
  double product_ms = 1;
  double other_op_ms = 0;

  // CUPTI.
  uint32_t version = 130001;
  /// A result other than success, by function. One that ends in "#3" fails the third call only.
  std::map<std::string, int> failures = {};
  bool reverses_buffers = false;
  /// Activities reach a buffer of CUPTI's own thread, this many flushes after they have finished.
  int late_by_flushes = 0;
  bool delivers_after_flush = false;  ///< From a thread of its own, a moment later.
  bool records_nothing = false;
  enum class Nesting : uint8_t { none, same_id, own_id } nesting = Nesting::none;
  uint32_t first_correlation = 1;
  double time_scale = 1;  ///< Of the kernels' durations in their records.
  clockid_t clock = CLOCK_REALTIME;
};

struct Stream {
  int gpu = 0;
  int id = 0;

  auto operator<=>(const Stream&) const = default;
};

struct Launch {
  enum class Kind : uint8_t { kernel, driver_kernel, graph, copy, peer_copy, fill };
  enum class Fault : uint8_t { none, refused, dropped, lost, zero_times, reversed, far_times };

  double ms = 0;
  Stream stream = {};
  const char* name = "_Z4workPf";
  Kind kind = Kind::kernel;
  Fault fault = Fault::none;
  int nodes = 1;              ///< Each takes `ms`.
  bool is_from_host = false;  ///< For a copy.
};

/// Idle GPUs with these settings.
void configure(const Settings& settings = {});
const Settings& settings();

/// Every reading takes a nanosecond.
int64_t read_clock(clockid_t clock);
void set_wall_clock_by(double ms);
/// Lets the host's time pass.
void host(double ms);

void launch(const Launch& launch);
/// When all that was launched on the stream will have finished, on the monotonic clock.
int64_t finish_of(Stream stream);
void hold_until(Stream stream, int64_t time);
/// Lets time pass until the GPUs are idle, as a test's own way to wait.
void drain();
/// The same for the code under test, which is counted.
void synchronize(int64_t until);
int64_t synchronizations();

void set_capturing(Stream stream, bool capturing);
bool is_capturing(Stream stream);
bool is_any_capturing();

/// How the double of CUPTI follows the calls of the CUDA API. Times are on the monotonic clock.
struct Observer {
  virtual ~Observer() = default;
  /// `start` is negative if the work does not run.
  virtual void on_launch(const Launch& launch, int64_t start) = 0;
  virtual void on_call(const char* function) = 0;
  virtual void on_time_passed() = 0;
};
void observe(Observer* observer);

/// Stops the process: the code under test has broken a rule of CUDA or CUPTI.
[[noreturn]] void violation(const char* rule);

}  // namespace flopwatch::sim
