#pragma once

#include <limits>
#include <optional>

#include "hooks/face.h"

namespace flopwatch::detail {

/// A number that may still be on its way from a device.
class LoggedValue {
 public:
  explicit LoggedValue(double value) : value_(value) {}
  /// Never waits for the device, and does not keep `tensor` or its graph. It has one element.
  explicit LoggedValue(const at::Tensor& tensor);

  /// Returns whether the value has arrived, or never will since the device has failed.
  bool read() noexcept;
  /// NaN until it has been read.
  double get() const { return value_; }

 private:
  double value_ = std::numeric_limits<double>::quiet_NaN();
  std::optional<HostCopy> copy_;
};

}  // namespace flopwatch::detail
