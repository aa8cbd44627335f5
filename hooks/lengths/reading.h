#pragma once

#include "hooks/lengths/host_copy.h"
#include "hooks/rules/formula.h"

namespace flopwatch::detail {

/// The integers of a source, which may still be on their way from a device.
class Reading {
 public:
  /// Null if they cannot be read. A step reads a tensor once for as long as that does not change.
  /// The calling thread must be in a step.
  static std::shared_ptr<const Reading> of(const Source& source);
  static bool are_any_kept();
  /// A kernel may have changed them behind PyTorch's back.
  static void forget(std::span<const at::Tensor> tensors);

  explicit Reading(const at::Tensor& integers);

  bool is_from_host() const { return !copy_; }
  /// Never waits. Like the next, it throws if the device has failed.
  bool has_arrived() const { return !copy_ || copy_->find(); }
  /// Throws unless they have arrived.
  Integers get() const;

 private:
  Integers from_host_;
  std::optional<HostCopy> copy_;
};

}  // namespace flopwatch::detail
