#include "tools/command/tensor_options.h"

#include <torch/types.h>

namespace flopwatch::command {

torch::Dtype dtype_named(const std::string& name) {
  if (name == "float32" || name == "fp32") return torch::kFloat32;
  if (name == "bfloat16" || name == "bf16") return torch::kBFloat16;
  if (name == "float16" || name == "fp16") return torch::kFloat16;
  if (name == "float64" || name == "fp64") return torch::kFloat64;
  TORCH_CHECK_VALUE(false, "unknown dtype \"", name,
                    "\"; choose from float32, bfloat16, float16, float64");
}

torch::Device usable_device(const std::string& name) {
  try {
    const torch::Device device(name);
    torch::zeros({1}, device).item();
    return device;
  } catch (const c10::Error& error) {
    const std::string cause = error.what_without_backtrace();
    TORCH_CHECK_VALUE(false, "cannot run on the device \"", name,
                      "\": ", cause.substr(0, cause.find('\n')));
  }
}

}  // namespace flopwatch::command
