// Judges a custom autograd Function by where its results come from.
//
// A kernel that bypasses the dispatcher writes into a tensor that was allocated empty, or hands
// over memory of its own. So a Function is opaque if one of its results derives from such a tensor,
// and no op, rule or Triton kernel has written that.
#pragma once

#include <ATen/record_function.h>
#include <absl/container/flat_hash_map.h>

#include "flopwatch/work.h"
#include "hooks/recorder.h"

namespace flopwatch::detail {

/// Follows every op of its thread for as long as it exists, which is slow. They nest.
class [[nodiscard]] Provenance {
 public:
  /// `has_quantised_weights`: a kernel that is not seen may unpack them for a product that is.
  Provenance(std::span<const at::Tensor> inputs, bool has_quantised_weights);
  Provenance(const Provenance&) = delete;
  Provenance& operator=(const Provenance&) = delete;
  ~Provenance();

  static bool is_watching();
  /// Something that is known to hide no product has written into `tensors`, or may have.
  static void vouch_for(std::span<const at::Tensor> tensors);

  /// Zeros are a gradient like any other, but in forward they were a kernel's accumulator. Empty
  /// results, as of an expert without tokens, tell nothing.
  std::optional<bool> is_opaque(std::span<const at::Tensor> results, bool is_forward) const;

 private:
  enum class Origin : uint8_t { known, zeros, blank, foreign };
  struct Op;

  static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function);
  static void on_end(const at::RecordFunction& function, at::ObserverContext* context);
  std::unique_ptr<Op> begin_op(const at::RecordFunction& function);
  void end_op(const Op& op, Values outputs);
  static std::optional<Origin> origin_made_by(std::string_view op, Values inputs);
  static Origin merged(std::optional<Origin> others, Origin next);
  Origin origin_of(const void* storage) const;

  Provenance* const outer_;
  const bool has_quantised_weights_;
  const uint64_t vouched_before_ = ThreadState::as_it_is().vouched();
  std::optional<at::CallbackHandle> callback_;
  bool is_in_op_ = false;
  absl::flat_hash_map<const void*, Origin> origins_;  ///< By storage.
};

}  // namespace flopwatch::detail
