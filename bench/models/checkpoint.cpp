#include "bench/models/checkpoint.h"

#include <torch/autograd.h>

namespace flopwatch::models {
namespace {

using torch::autograd::AutogradContext;
using Body = std::function<torch::Tensor(const Tensors&)>;

struct SavedBody : torch::CustomClassHolder {
  explicit SavedBody(Body saved) : body(std::move(saved)) {}
  Body body;
};

struct Checkpoint : torch::autograd::Function<Checkpoint> {
  static torch::Tensor forward(AutogradContext* context, const Body& body, at::TensorList inputs) {
    context->saved_data["body"] = c10::IValue::make_capsule(c10::make_intrusive<SavedBody>(body));
    context->save_for_backward(inputs.vec());
    return body(inputs.vec());
  }

  static Tensors backward(AutogradContext* context, const Tensors& output_gradients) {
    Tensors inputs = context->get_saved_variables();
    for (torch::Tensor& input : inputs)
      input = input.detach().requires_grad_(input.requires_grad());
    const auto saved = context->saved_data["body"].toCapsule();
    torch::Tensor output;
    {
      const torch::AutoGradMode with_gradients(true);
      output = static_cast<const SavedBody&>(*saved).body(inputs);
    }
    output.backward(output_gradients.front());

    Tensors gradients = {torch::Tensor()};  // For `body`.
    for (const torch::Tensor& input : inputs) gradients.push_back(input.grad());
    return gradients;
  }
};

}  // namespace

torch::Tensor checkpoint(const Body& body, const Tensors& inputs) {
  return Checkpoint::apply(body, at::TensorList(inputs));
}

}  // namespace flopwatch::models
