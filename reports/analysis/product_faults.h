// What the rows of `products` show to be slower than it need be. Times are means per step.
#pragma once

#include "flopwatch/report.h"

namespace flopwatch::detail {

struct UnfusedAttention {
  double ms = 0;             ///< Of its products, without the softmax.
  bool is_estimate = false;  ///< Other batched products share its rows, so it is a share by FLOPs.
};

/// Nothing if all attention is fused, or so short that fusing it gains little.
std::optional<UnfusedAttention> unfused_attention_of(const Report& report);

/// Whether it is in float32, and the switch for its kind of op allows TF32.
bool may_use_tf32(const ProductRecord& product, const RunInfo& run);

/// The models' products in float32 without TF32, if they are large enough for tensor cores to help.
struct Float32Products {
  double matmul_ms = 0;
  double convolution_ms = 0;
};

Float32Products float32_products_of(const Report& report);

struct MisalignedSize {
  std::string module;
  int64_t size = 0;
  int64_t multiple = 0;  ///< What the tensor cores want for its dtype.
  double ms = 0;         ///< Of the module's products that have this size.
  double lost_ms = 0;    ///< Against the rate of the run's aligned products of that dtype.
};

/// Nothing unless such products were measured to be much slower than the aligned ones.
std::optional<MisalignedSize> worst_misaligned_size(const Report& report);

}  // namespace flopwatch::detail
