#include "profiler/steps/logged_value.h"

#include <c10/core/GradMode.h>

namespace flopwatch::detail {

LoggedValue::LoggedValue(const at::Tensor& tensor) {
  const c10::NoGradGuard no_grad;
  if (!HostCopy::is_possible(tensor)) return;
  if (tensor.is_cpu()) {
    value_ = tensor.item().toDouble();
  } else {
    copy_.emplace(tensor);
  }
}

bool LoggedValue::read() noexcept {
  if (!copy_) return true;
  try {
    const at::Tensor* on_host = copy_->find();
    if (!on_host) return false;
    value_ = on_host->item().toDouble();
  } catch (const std::exception&) {
    value_ = std::numeric_limits<double>::quiet_NaN();
  }
  copy_.reset();
  return true;
}

}  // namespace flopwatch::detail
