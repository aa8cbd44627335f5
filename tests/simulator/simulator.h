// A simulated H100 under the unmodified torch. It stands in for CUDA's runtime and driver, CUPTI,
// cuBLAS, cuDNN, NCCL and NVML. README.md says how it works, and what it cannot show.
//
// This header is what a test in C++ can ask of it and do to it. All of it is thread-safe.
#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace flopwatch::sim {

struct Settings {
  std::string gpu_name = "NVIDIA H100 80GB HBM3";
  int gpus = 2;
  int multiprocessors = 132;
  double product_ms = 1;   ///< Of a kernel of cuBLAS or cuDNN.
  double tflops = 0;       ///< If set, a kernel of cuBLAS also takes its FLOPs at this rate.
  double other_op_ms = 0;  ///< Of any other kernel, copy or fill.
  double copy_gbs = 0;    ///< If set, a copy to or from the host also takes its bytes at this rate.
  double latency_ms = 0;  ///< From a launch to the earliest start of its work.
  /// The host blocks while so many launches wait on a stream.
  size_t queue_depth = SIZE_MAX;
  /// A result other than success, by function. One that ends in "#3" fails the third call only.
  std::map<std::string, int> failures = {};

  // CUPTI.
  uint32_t version = 0;  ///< 0 stands for that of the headers.
  bool reverses_buffers = false;
  /// Activities reach a buffer of CUPTI's own thread, this many flushes after they have finished.
  int late_by_flushes = 0;
  bool delivers_after_flush = false;  ///< From a thread of its own, a moment later.
  bool records_nothing = false;
  /// Whether a launch through the runtime holds one through the driver, and with which id.
  enum class Nesting : uint8_t { none, same_id, own_id } nesting = Nesting::none;
  /// What the host spends on each launch of a kernel that is traced, and how much that grows with
  /// each second since the simulator started.
  double launch_cost_us = 0;
  double launch_cost_growth_us = 0;
  uint32_t first_correlation = 1;
  double time_scale = 1;  ///< Of the kernels' durations in their records.
  clockid_t clock = CLOCK_REALTIME;
};

/// Number 0 is a GPU's default stream. Those that a program creates have numbers from 100 on.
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

/// A kernel, copy or fill that has run. Times are in nanoseconds on the monotonic clock.
struct Ran {
  int64_t launched, start, end;
  Stream stream;
  std::string name;
};

// ---- Time

/// Gives idle GPUs with these settings, a CUPTI that nobody has used, and counts of 0. From the
/// first call on, the clock is virtual: the host's time passes only in `host` and in a wait for the
/// GPU. So the host runs ahead, and a test decides when the work has finished.
void configure(const Settings& settings = {});
/// On the virtual clock, every reading takes a nanosecond.
int64_t read_clock(clockid_t clock);
void set_wall_clock_by(double ms);
/// Lets the host's time pass.
void host(double ms);
/// Lets time pass until the GPUs are idle. It is a test's own way to wait, and is not counted.
void drain();

// ---- Work

/// It is a `cudaStream_t`.
void* handle_of(Stream stream);
void launch(const Launch& launch);
/// When all that was launched on the stream will have finished, on the monotonic clock.
int64_t finish_of(Stream stream);
void hold_until(Stream stream, int64_t time);

// ---- What the program has done

/// What has been launched since the last call. The first call starts the log.
std::vector<Ran> take_log();
/// The calls of each function. "sync" counts the waits for a GPU, and "stub: ..." the calls of
/// functions that are not simulated.
std::map<std::string, int64_t> counts();
/// What CUDA has refused since the last call. Each has been printed too.
std::set<std::string> take_violations();
int64_t live_events();
/// Makes the function fail from now on, or work again if `result` is 0.
void fail(const std::string& function, int result);

namespace cupti {

/// As torch.profiler does: replaces the callbacks, keeps the buffers that it is given, and may make
/// the clock count ticks.
void take_over(bool changes_clock);
/// As torch.profiler does at its end. Returns how many kernels it has seen, which are none of those
/// that went into the buffers of the client before it.
int64_t end_takeover();
/// Calls the completion callback with a buffer that it never lent out.
void deliver_foreign_buffer();
/// Keeps every buffer, even through a forced flush, until this is called with false.
void withhold_buffers(bool withhold);

struct Status {
  std::set<uint32_t> enabled_kinds;
  bool has_subscriber;
  bool expects_zeroed_buffers;
  int64_t idle_call_records;  ///< Of calls such as cudaGetDevice.
  int64_t ids_on_this_thread;
};
Status status();

}  // namespace cupti
}  // namespace flopwatch::sim
