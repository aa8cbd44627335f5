#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <optional>

namespace flopwatch::detail {

/// A number that may still be on its way from a device.
class LoggedValue {
 public:
  explicit LoggedValue(double value) : value_(value) {}
  /// Never waits for the device, and does not keep `tensor` or its graph. It has one element.
  explicit LoggedValue(const at::Tensor& tensor);

  bool is_ready() const { return !copied_ || copied_->query(); }
  /// Waits if it is not ready.
  double get() const;

 private:
  double value_ = 0;
  at::Tensor on_host_;
  std::optional<c10::Event> copied_;
};

}  // namespace flopwatch::detail
