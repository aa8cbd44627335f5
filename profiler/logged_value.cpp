#include "profiler/logged_value.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <limits>

#include "hooks/rules/rule.h"

namespace flopwatch::detail {

LoggedValue::LoggedValue(const at::Tensor& tensor) {
  const c10::NoGradGuard no_grad;
  if (tensor.is_meta() || is_fake(tensor)) {
    value_ = std::numeric_limits<double>::quiet_NaN();
  } else if (tensor.is_cpu()) {
    value_ = tensor.item().toDouble();
  } else {
    // A non-blocking copy lands in pinned memory, in stream order.
    on_host_ = tensor.detach().to(tensor.options().device(c10::kCPU), /*non_blocking=*/true);
    const c10::Device device = tensor.device();
    copied_.emplace(device.type());
    copied_->record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  }
}

double LoggedValue::get() const {
  if (!copied_) return value_;
  if (!copied_->query()) copied_->synchronize();
  return on_host_.item().toDouble();
}

}  // namespace flopwatch::detail
