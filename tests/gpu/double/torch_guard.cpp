#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "tests/gpu/double/torch_backend.h"

namespace flopwatch::sim {
namespace {

using c10::Device;
using c10::DeviceIndex;

thread_local DeviceIndex current_gpu = 0;
thread_local std::array<int, kGpus> current_ids{};
std::atomic<int64_t> event_count = 0;
std::atomic<bool> events_are_broken = false;

struct Event {
  DeviceIndex gpu;
  bool has_timing;
  int64_t time = 0;
};

Stream stream_of(const c10::Stream& stream) {
  return {stream.device_index(), static_cast<int>(stream.id())};
}

const Event& asked_about(void* event) {
  if (is_any_capturing()) violation("an event was asked about during a capture");
  TORCH_CHECK(!events_are_broken, "CUDA error: device-side assert triggered");
  return *static_cast<const Event*>(event);
}

// NOLINTBEGIN(readability-identifier-naming,modernize-use-override): not every torch has them all.
class Guard final : public c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept { return kGpus; }
  Device getDevice() const { return {c10::kCUDA, current_gpu}; }
  void setDevice(Device device) const { current_gpu = device.index(); }
  void uncheckedSetDevice(Device device) const noexcept { current_gpu = device.index(); }
  Device exchangeDevice(Device device) const {
    return {c10::kCUDA, std::exchange(current_gpu, device.index())};
  }

  c10::Stream getStream(Device device) const {
    return torch_stream(current_stream(device.index()));
  }
  c10::Stream getDefaultStream(Device device) const { return torch_stream({device.index(), 0}); }
  c10::Stream exchangeStream(c10::Stream stream) const {
    const auto [gpu, id] = stream_of(stream);
    return torch_stream({gpu, std::exchange(current_ids.at(gpu), id)});
  }
  bool isStreamCapturing(const c10::Stream& stream) const {
    return is_capturing(stream_of(stream));
  }
  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const {
    hold_until(stream_of(waiter), finish_of(stream_of(source)));
  }

  void record(void** event, const c10::Stream& stream, DeviceIndex /*gpu*/,
              c10::EventFlag flag) const {
    const bool has_timing = static_cast<int>(flag) == 1;
    if (has_timing && is_capturing(stream_of(stream))) violation("a timing event was captured");
    if (!*event) {
      *event = new Event{stream.device_index(), has_timing};
      ++event_count;
    }
    auto& recorded = *static_cast<Event*>(*event);
    if (recorded.gpu != stream.device_index()) violation("an event has changed its GPU");
    recorded.time = finish_of(stream_of(stream));
  }
  void destroyEvent(void* event, DeviceIndex /*gpu*/) const noexcept {
    delete static_cast<Event*>(event);
    --event_count;
  }
  void block(void* event, const c10::Stream& stream) const {
    hold_until(stream_of(stream), static_cast<Event*>(event)->time);
  }
  bool queryEvent(void* event) const {
    return asked_about(event).time <= read_clock(CLOCK_MONOTONIC);
  }
  double elapsedTime(void* first, void* second, DeviceIndex /*gpu*/) const {
    const Event& from = asked_about(first);
    const Event& to = asked_about(second);
    if (from.gpu != to.gpu) violation("events of two GPUs were compared");
    if (!from.has_timing || !to.has_timing) violation("events without timing were compared");
    return static_cast<double>(to.time - from.time) / 1e6;
  }

  void synchronizeEvent(void* event) const { synchronize(asked_about(event).time); }
  void synchronizeStream(const c10::Stream& stream) const {
    synchronize(finish_of(stream_of(stream)));
  }
  void synchronizeDevice(DeviceIndex /*gpu*/) const {
    synchronize(0);
    drain();
  }
};
// NOLINTEND(readability-identifier-naming,modernize-use-override)

C10_REGISTER_GUARD_IMPL(CUDA, Guard);  // NOLINT(bugprone-throwing-static-initialization)

}  // namespace

c10::Stream torch_stream(Stream stream) {
  return c10::Stream(c10::Stream::UNSAFE, {c10::kCUDA, static_cast<DeviceIndex>(stream.gpu)},
                     stream.id);
}

Stream current_stream(c10::DeviceIndex gpu) {
  if (gpu < 0) gpu = current_gpu;
  return {gpu, current_ids.at(gpu)};
}

int64_t live_events() { return event_count; }

void break_events(bool broken) { events_are_broken = broken; }

}  // namespace flopwatch::sim
