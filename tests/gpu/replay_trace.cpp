// Sends a trace of a real GPU through the reader, the joiner and the timeline. replay_traces.py
// gives it the trace on stdin, and judges the figures that it prints. Times are in nanoseconds.
#include <cupti.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "profiler/cupti/joiner.h"
#include "profiler/cupti/record_reader.h"
#include "profiler/cupti/timeline.h"
#include "profiler/steps/device_states.h"
#include "profiler/steps/product_times.h"
#include "tests/simulator/record_sizes.h"

namespace flopwatch::detail::cupti {
namespace {

using Json = nlohmann::json;

uint32_t function_named(CUpti_CallbackDomain domain, const std::string& wanted) {
  for (uint32_t function = 1; function < 2048; ++function) {
    const char* name = nullptr;
    if (cuptiGetCallbackName(domain, function, &name) != CUPTI_SUCCESS) continue;
    if (name == wanted || std::string_view(name).starts_with(wanted + "_v")) return function;
  }
  throw std::runtime_error("CUPTI has no function " + wanted);
}

// Lays the trace out as CUPTI would, with NVIDIA's own structs.
class Replay {
 public:
  explicit Replay(const Json& trace) {
    for (const Json& call : trace["calls"]) add_call(call);
    for (const Json& work : trace["work"]) add_work(work);
    joiner.add(records_);
  }

  Joiner joiner;

 private:
  template <typename Record>
  void read(const Record& record) {
    // Later versions have longer records.
    const size_t size = sim::record_size(record.kind, library_.version);
    std::vector<uint64_t> buffer((size + 7) / 8);
    std::memcpy(buffer.data(), &record, sizeof(Record));
    reader_.read({reinterpret_cast<uint8_t*>(buffer.data()), size}, records_);
  }

  void add_call(const Json& call) {
    const std::string name = call["name"];
    const bool is_runtime = name.starts_with("cuda");
    if (!functions_.contains(name))
      functions_[name] = function_named(
          is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, name);
    CUpti_ActivityAPI record{};
    record.kind = is_runtime ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER;
    record.cbid = functions_[name];
    record.start = call["start"];
    record.end = call["end"];
    record.threadId = call["thread"];
    record.correlationId = call["correlation"];
    read(record);
    if (!call["is_counted"]) return;
    CUpti_ActivityExternalCorrelation tag{};
    tag.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION;
    tag.externalKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;
    tag.externalId = kInCountedCall;
    tag.correlationId = record.correlationId;
    read(tag);
  }

  template <typename Record>
  static Record record_of(CUpti_ActivityKind kind, const Json& work) {
    Record record{};
    record.kind = kind;
    record.start = work["start"];
    record.end = work["end"];
    record.streamId = work["stream"];
    record.correlationId = work["correlation"];
    record.graphId = work["is_from_graph"] ? 1 : 0;
    return record;
  }

  void add_work(const Json& work) {
    const auto& name = work["name"].get_ref<const std::string&>();
    if (work["kind"] == "kernel") {
      auto record = record_of<CUpti_ActivityKernel9>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, work);
      record.name = name.c_str();
      read(record);
    } else if (work["kind"] == "gpu_memcpy") {
      auto record = record_of<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, work);
      record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
      if (name.starts_with("Memcpy HtoD")) record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
      if (name.starts_with("Memcpy DtoH")) record.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
      read(record);
    } else {
      read(record_of<CUpti_ActivityMemset4>(CUPTI_ACTIVITY_KIND_MEMSET, work));
    }
  }

  const Library library_;
  RecordReader reader_{library_};
  Records records_;
  std::map<std::string, uint32_t> functions_;
};

Json figures_of(const Json& step, StepTimes times) {
  StepCounts counts;
  counts.tree = std::make_shared<const ModuleTree>();
  for (const Json& span : step["products"]) {
    ProductUse use{};
    std::tie(use.op, use.clocked, use.calls, use.ticks) =
        std::tuple("aten::mm", Clocked::on_device, 1, 1);
    use.launches = {span[0], span[1]};
    counts.products.add(use);
  }
  time_products(counts, times);
  EndedStep ended;
  ended.own.times = times;
  const DeviceSplit split = split_of(ended, {}, /*hides_recompute=*/false).device_ms;
  const DeviceTimes& device = times.devices.at(0);
  Json product_ms = Json::array();
  for (const ProductUse& use : counts.products.uses()) product_ms.push_back(use.ms);
  return {{"begin", times.placement.scale.value().origin},
          {"time_ms", times.time_ms.value()},
          {"busy_ms", device.busy_ms},
          {"idle_ms", device.idle_ms},
          {"communication_ms", device.communication_ms},
          {"exposed_communication_ms", device.exposed_communication_ms},
          {"queued", split.queued.value()},
          {"transfers", split.transfers.value()},
          {"products", split.products.value_or(-1)},
          {"product_ms", product_ms}};
}

Json measure(const Json& trace) {
  Replay replay(trace);
  Timeline timeline;
  Json figures = Json::array();
  for (const Json& step : trace["steps"]) {
    const HostStep host{.serial = 1, .begin = step["begin"], .end = step["end"]};
    const int64_t last_end = std::max(host.end, replay.joiner.last_end_before(host.end));
    const Joiner::Batch batch = replay.joiner.take_before(host.end);
    const std::vector<Launched> later = replay.joiner.peek_starting_before(last_end);
    figures.push_back(
        figures_of(step, timeline.measure(host, batch.work, later, step["events_ms"])));
  }
  return figures;
}

}  // namespace
}  // namespace flopwatch::detail::cupti

int main() try {
  std::cout << flopwatch::detail::cupti::measure(nlohmann::json::parse(std::cin)) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
