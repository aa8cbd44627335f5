#pragma once

#include <torch/types.h>

#include "flopwatch/profiler.h"
#include "tools/command/commands.h"

namespace flopwatch::command {

/// A reference model's name has no slash, and none of the usual endings.
bool names_a_file(const std::string& model);

/// An AOTInductor package or a TorchScript module, with inputs for it.
struct ModelFile {
  std::function<void(Profiler&)> attach;
  std::function<void()> forward;
};

/// Also runs it once. Throws c10::Error for a bad file, or inputs that do not fit it.
ModelFile load_model_file(const BenchArguments& arguments, const torch::TensorOptions& tensors);

}  // namespace flopwatch::command
