#include "profiler/logged_value.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "hooks/device.h"
#include "hooks/rules/rule.h"

namespace flopwatch::detail {

LoggedValue::LoggedValue(const at::Tensor& tensor) {
  const c10::NoGradGuard no_grad;
  if (tensor.is_meta() || is_fake(tensor)) return;
  if (tensor.is_cpu()) {
    value_ = tensor.item().toDouble();
    return;
  }
  const c10::Device device = tensor.device();
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  if (device.is_cuda() && is_capturing(stream)) return;  // Nothing is computed yet.
  // A non-blocking copy lands in pinned memory, in stream order.
  on_host_ = tensor.detach().to(tensor.options().device(c10::kCPU), /*non_blocking=*/true);
  copied_.emplace(device.type());
  copied_->record(stream);
}

bool LoggedValue::read() noexcept {
  if (!copied_) return true;
  try {
    if (!copied_->query()) return false;
    value_ = on_host_.item().toDouble();
  } catch (const std::exception&) {
    value_ = std::numeric_limits<double>::quiet_NaN();
  }
  copied_.reset();
  on_host_.reset();
  return true;
}

}  // namespace flopwatch::detail
