// What the simulated CUPTI knows, and the records that it writes. The machine's lock guards it.
#pragma once

#include <cupti.h>

#include "tests/simulator/machine.h"

namespace flopwatch::sim::tracer {

enum class Domain : uint8_t {
  driver = CUPTI_CB_DOMAIN_DRIVER_API,
  runtime = CUPTI_CB_DOMAIN_RUNTIME_API
};

struct Buffer {
  pid_t thread;  ///< 0 for CUPTI's own.
  uint8_t* bytes = nullptr;
  size_t size = 0;
  size_t used = 0;
  bool is_full = false;
  bool is_of_other_client = false;
  std::vector<std::pair<size_t, Time>> work = {};  ///< The offset and the end of each.
};

/// The bytes of a record that CUPTI has yet to write.
struct LateRecord {
  std::string bytes;
  Time end;
  int flushes_left;
};

struct State {
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  CUpti_TimestampCallbackFunc clock = nullptr;
  std::set<uint32_t> kinds;
  /// Functions that are switched on or off by themselves, whatever their kind is.
  std::map<std::pair<Domain, uint32_t>, bool> switched;
  bool has_buffers_by_thread = false;
  bool expects_zeroed_buffers = false;
  bool has_subscriber = false;
  std::map<std::pair<pid_t, CUpti_ExternalCorrelationKind>, std::vector<uint64_t>> ids;
  std::vector<Buffer> buffers;
  std::vector<LateRecord> late;
  Time loaded_at = now();
  uint32_t next_correlation = 1;
  size_t dropped = 0;
  int64_t idle_call_records = 0;
  int64_t kernels_of_other_client = 0;
  bool is_taken_over = false;
  bool withholds = false;
  int64_t life = 0;  ///< Counts the resets, so that no late delivery reaches the next test.
  bool has_traced_capture = false;
  bool has_lost_graphs = false;  ///< The kinds of calls have been off since such a capture.
};

State& state();
/// As if it had just been loaded.
void reset();
uint32_t version();
/// Null if the domain has no such function.
const char* name_of(Domain domain, uint32_t function);
/// A time on the clock of the records.
uint64_t stamp(Time time);
uint8_t direction_of_copy(bool from_gpu, bool to_gpu);

/// A call of the runtime or the driver. Its ids are written first, then its work, and its own
/// record last.
class Call {
 public:
  Call(Domain domain, const char* name, std::optional<uint32_t> correlation = std::nullopt);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  int result = 0;

 private:
  friend void write_work(const Work& work, Stream stream, Time start, uint32_t graph);

  const Domain domain_;
  const char* const name_;
  const uint32_t correlation_;
  const Call* const outer_;
  uint32_t function_ = 0;
  std::optional<Time> start_;  ///< Nothing unless it is traced.
};

/// The work belongs to the calling thread's innermost call.
void write_work(const Work& work, Stream stream, Time start, uint32_t graph);
/// Hands back the buffers whose work has finished, or all if it `is_forced`.
void deliver(bool is_forced);
void write_late_records();

}  // namespace flopwatch::sim::tracer
