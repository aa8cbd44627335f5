// A CUDA back end for LibTorch on the simulated GPUs: a device guard with streams and events, an
// allocator, and ops that compute on the CPU while they launch a simulated kernel. Autograd runs
// its real device threads on it. A program that links it must not load libtorch_cuda.
#pragma once

#include <c10/core/Stream.h>

#include "tests/gpu/double/simulator.h"

namespace flopwatch::sim {

c10::Stream torch_stream(Stream stream);
Stream current_stream(c10::DeviceIndex gpu);

/// Those that exist now.
int64_t live_events();
/// Makes every question about an event throw, as after an error in a kernel.
void break_events(bool broken);

void reset_peak_memory();
int64_t peak_memory();

}  // namespace flopwatch::sim
