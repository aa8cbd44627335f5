#include "tools/command/model_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/module.h>

#include <iostream>

#include "hooks/face.h"
#include "profiler/session/saved_count.h"
#include "tools/command/tensor_options.h"

namespace flopwatch::command {
namespace {

using Inputs = std::vector<torch::Tensor>;

// TorchScript puts a traceback before the cause.
std::string cause_of_error() {
  const std::string error = detail::current_error();
  const std::vector<std::string> lines = absl::StrSplit(error, '\n', absl::SkipWhitespace());
  if (lines.empty()) return "unknown error";
  return error.find("Traceback of TorchScript") == std::string::npos ? lines.front() : lines.back();
}

// As in "2x77:int64". The dtype is empty if it is not given.
InputInfo input_from(const std::string& text) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  std::vector<int64_t> sizes;
  for (const auto& size : absl::StrSplit(parts.first, absl::ByAnyChar("x,"), absl::SkipEmpty())) {
    TORCH_CHECK_VALUE(absl::SimpleAtoi(size, &sizes.emplace_back()) && sizes.back() >= 0,
                      "the input \"", text,
                      "\" is no shape; write it as 2x77, or with a dtype as 2x77:int64");
  }
  return {sizes, parts.second};
}

// Integers are zeros, which are valid as any index.
torch::Tensor tensor_for(const InputInfo& input, torch::TensorOptions tensors) {
  const std::map<std::string, torch::Dtype> whole = {
      {"int64", torch::kInt64}, {"int32", torch::kInt32}, {"bool", torch::kBool}};
  if (whole.contains(input.dtype))
    return torch::zeros(input.shape, tensors.dtype(whole.at(input.dtype)));
  return torch::randn(input.shape,
                      input.dtype.empty() ? tensors : tensors.dtype(dtype_named(input.dtype)));
}

// The batch is the first axis of the first input, and of each other that begins with the same size.
Inputs inputs_for(const ModelArguments& arguments, const torch::TensorOptions& tensors) {
  TORCH_CHECK_VALUE(!arguments.inputs.empty(),
                    "give the shape of each of the model's inputs, as in --input 2x77");
  const std::vector<int64_t> first = input_from(arguments.inputs.front()).shape;
  TORCH_CHECK_VALUE(!arguments.batch || !first.empty(), "--batch needs a first input with an axis");
  Inputs inputs;
  for (const std::string& text : arguments.inputs) {
    InputInfo input = input_from(text);
    if (arguments.batch && !input.shape.empty() && input.shape.front() == first.front())
      input.shape.front() = *arguments.batch;
    inputs.push_back(tensor_for(input, tensors));
  }
  return inputs;
}

std::vector<InputInfo> described(const Inputs& inputs) {
  std::vector<InputInfo> found;
  std::ranges::transform(inputs, std::back_inserter(found), detail::describe_input);
  return found;
}

std::string text_of(const std::vector<InputInfo>& inputs) {
  return absl::StrJoin(inputs, " and ", [](std::string* text, const InputInfo& input) {
    absl::StrAppend(text, absl::StrJoin(input.shape, "x"), ":", input.dtype);
  });
}

// A dtype changes no count.
std::shared_ptr<detail::GraphCall> call_from(const std::string& count, const Inputs& inputs,
                                             torch::Dtype dtype) {
  const detail::SavedCount saved(count, dtype);
  if (saved.inputs().empty()) {
    std::cerr << "flopwatch: " << count << " does not say at which shapes it was counted\n";
  } else {
    const std::vector<InputInfo> given = described(inputs);
    TORCH_CHECK_VALUE(
        std::ranges::equal(saved.inputs(), given, {}, &InputInfo::shape, &InputInfo::shape), count,
        " was counted with ", text_of(saved.inputs()), ", but the inputs are ", text_of(given));
  }
  return saved.call();
}

std::shared_ptr<detail::GraphCall> unknown_call() {
  const auto call = std::make_shared<detail::GraphCall>(detail::StepCounts{});
  call->give_up("it is a package, whose count must come from --flops");
  return call;
}

// The file is then one compiled graph, for whose replay a saved count stands.
void charge_as(const std::shared_ptr<detail::GraphCall>& call, const char* type, ModelFile& file) {
  const auto model = std::make_shared<torch::nn::Module>(type);
  file.attach = [model](Profiler& profiler) { profiler.attach(model); };
  file.forward = [call, model, forward = file.forward, device = file.inputs.front().device()] {
    detail::GraphScope scope(call, std::array<const void*, 1>{model.get()});
    const detail::HideProducts only_some_would_show;
    forward();
    scope.finish_on(device.is_cuda() ? device.index() : int8_t{-1});
  };
}

void load_package(const std::string& path, torch::Device device, ModelFile& file) {
  // Or it would read past the end of an input that is too small.
  setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", 1);
  const auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(
      path, "model", false, 1, device.index());
  file.forward = [package, inputs = file.inputs] { package->run(inputs); };
}

// Module::to would also cast the integers.
void cast_weights(const torch::jit::Module& model, torch::Dtype dtype) {
  std::vector<torch::Tensor> weights = detail::frozen_weights_of(model);
  for (const auto& parameter : model.parameters()) weights.push_back(parameter);
  for (const auto& buffer : model.buffers()) weights.push_back(buffer);
  for (const torch::Tensor& weight : weights) {
    if (weight.defined() && weight.is_floating_point()) weight.set_data(weight.to(dtype));
  }
}

bool has_packed_weights(const detail::ModuleSpec& module) {
  return !module.handle->packed_weights().empty() ||
         std::ranges::any_of(module.children, has_packed_weights);
}

void load_script(const ModelArguments& arguments, const torch::TensorOptions& tensors,
                 ModelFile& file) {
  const auto model =
      std::make_shared<torch::jit::Module>(torch::jit::load(arguments.model, tensors.device()));
  if (arguments.dtype) cast_weights(*model, tensors.dtype().toScalarType());
  file.script = detail::describe("model", *model);
  if (arguments.dtype && has_packed_weights(*file.script))
    std::cerr << "flopwatch: --dtype leaves the script's quantised weights as they are\n";
  file.attach = [model](Profiler& profiler) { profiler.attach(model); };
  file.forward = [model, inputs = file.inputs] {
    const ModuleScope scope(*model);
    model->forward({inputs.begin(), inputs.end()});
  };
}

}  // namespace

bool names_a_file(const std::string& model) {
  const auto ending = std::filesystem::path(model).extension();
  return model.find('/') != std::string::npos || ending == ".pt2" || ending == ".pt" ||
         ending == ".pth" || ending == ".ts";
}

ModelFile load_model_file(const ModelArguments& arguments, const torch::TensorOptions& tensors,
                          const std::string& count) {
  const std::string& path = arguments.model;
  const bool is_package = path.ends_with(".pt2");
  TORCH_CHECK_VALUE(std::filesystem::is_regular_file(path), "there is no model file ", path);
  ModelFile file{.inputs = inputs_for(arguments, tensors)};
  try {
    if (is_package) {
      load_package(path, tensors.device(), file);
    } else {
      load_script(arguments, tensors, file);
    }
  } catch (const std::exception&) {
    TORCH_CHECK_VALUE(false, "cannot load ", path, " as ",
                      is_package ? "an AOTInductor package: " : "TorchScript: ", cause_of_error());
  }
  try {
    file.forward();
  } catch (const std::exception&) {
    TORCH_CHECK_VALUE(false, "the inputs ", text_of(described(file.inputs)), " do not fit ", path,
                      ": ", cause_of_error());
  }
  if (is_package && arguments.dtype)
    std::cerr << "flopwatch: --dtype is only that of the inputs, as a package cannot be cast\n";
  if (!count.empty()) {
    charge_as(call_from(count, file.inputs, tensors.dtype().toScalarType()),
              is_package ? "Package" : "Script", file);
  } else if (is_package) {
    charge_as(unknown_call(), "Package", file);
  }
  return file;
}

}  // namespace flopwatch::command
