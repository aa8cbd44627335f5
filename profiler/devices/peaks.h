// The dense peaks of GPUs. Data sheets often print the rates with sparsity, which are twice these.
#pragma once

#include <c10/core/Device.h>

#include <optional>

#include "flopwatch/report.h"
#include "hooks/face.h"

namespace flopwatch::detail {

/// In TFLOPS; 0 where it is not known, or the device has no such products.
struct Peaks {
  double fp64;
  double fp32;
  double tf32;  ///< Equal to `fp32` on a device without TF32 units.
  double fp16;
  double bf16;
  double fp8;
  double gb_per_s;  ///< The bandwidth of its memory.
};

/// Nothing for a GPU that is not listed. The name must match exactly: "H20" is a prefix of "H200".
/// A MIG slice has its share of the card's.
std::optional<Peaks> find_peaks(c10::DeviceIndex gpu);

/// As they are set now.
Tf32Switches tf32_switches();

PeakCosts costs_at(const Peaks& peaks, Tf32Switches tf32);
/// For every dtype alike.
PeakCosts costs_at(double tflops);

}  // namespace flopwatch::detail
