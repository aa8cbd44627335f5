#include "hooks/modules/scripts.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>

#include "hooks/coverage/names.h"
#include "hooks/modules/weight_map.h"

namespace flopwatch::detail {
namespace {

namespace jit = torch::jit;

void visit_nodes(jit::Block& block, absl::FunctionRef<void(jit::Node&)> visit) {
  for (jit::Node* node : block.nodes()) {
    visit(*node);
    for (jit::Block* inner : node->blocks()) visit_nodes(*inner, visit);
    if (node->hasAttribute(jit::attr::Subgraph))
      visit_nodes(*node->g(jit::attr::Subgraph)->block(), visit);
  }
}

std::vector<std::shared_ptr<jit::Graph>> graphs_of(const jit::Module& module) {
  std::vector<std::shared_ptr<jit::Graph>> graphs;
  for (const jit::Method& method : module.get_methods()) {
    if (method.function().isGraphFunction()) graphs.push_back(method.graph());
  }
  return graphs;
}

// Freezing takes the attribute `training` away, which is how LibTorch tells too.
std::vector<c10::IValue> frozen_constants_of(const jit::Module& module) {
  std::vector<c10::IValue> constants;
  if (module.hasattr("training")) return constants;
  for (const auto& graph : graphs_of(module)) {
    visit_nodes(*graph->block(), [&](jit::Node& node) {
      if (node.kind() != jit::prim::Constant) return;
      if (auto value = jit::toIValue(node.output())) constants.push_back(*std::move(value));
    });
  }
  return constants;
}

// NNC calls the dispatcher for matrix products, but has its own code for some convolutions.
bool hides_products(jit::Node& node) {
  const std::string_view kind = node.kind().toQualString();
  const bool is_onednn = kind == "prim::oneDNNFusionGroup";
  if (!is_onednn && kind != "prim::TensorExprGroup") return kind == "prim::mkldnn_convolution";
  bool hides = false;
  visit_nodes(*node.g(jit::attr::Subgraph)->block(), [&](jit::Node& inner) {
    const std::string_view op = inner.kind().toUnqualString();
    hides |= is_onednn ? names_a_product(op) : op.find("conv") != std::string_view::npos;
  });
  return hides;
}

class ScriptHandle final : public ModuleHandle {
 public:
  ScriptHandle(std::shared_ptr<const ModuleHandle> tensors, const jit::Module& module)
      : tensors_(std::move(tensors)) {
    for (const at::Tensor& weight : frozen_weights_of(module))
      constants_.emplace_back(weight.getIntrusivePtr());
    for (const auto& values : {frozen_constants_of(module), module._ivalue()->slots()}) {
      for (const c10::IValue& value : values) {
        if (packed_address_of(value).storage) packed_.emplace_back(value.toObject());
      }
    }
  }

  void visit_weights(WeightVisitor visit) const override {
    tensors_->visit_weights(visit);
    for (const auto& constant : constants_) {
      if (const auto weight = constant.lock()) visit(*weight, /*is_parameter=*/true);
    }
  }

  std::vector<const void*> packed_weights() const override {
    std::vector<const void*> addresses;
    addresses.reserve(packed_.size());
    for (const WeakScript& object : packed_) addresses.push_back(object._unsafe_get_target());
    return addresses;
  }

 private:
  const std::shared_ptr<const ModuleHandle> tensors_;
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> constants_;
  std::vector<WeakScript> packed_;
};

}  // namespace

void add_script(ModuleSpec& spec, const jit::Module& module) {
  spec.handle = std::make_shared<ScriptHandle>(spec.handle, module);
  spec.script = WeakScript(module._ivalue());
}

void find_hidden_products(jit::Graph& graph, NodeKinds& found) {
  visit_nodes(*graph.block(), [&](jit::Node& node) {
    if (hides_products(node)) found.insert(node.kind().toQualString());
  });
}

void find_hidden_products(const jit::Module& module, NodeKinds& found) {
  for (const jit::Module& each : module.modules()) {
    for (const auto& graph : graphs_of(each)) find_hidden_products(*graph, found);
  }
}

std::vector<at::Tensor> frozen_weights_of(const jit::Module& module) {
  std::vector<at::Tensor> weights;
  for (const c10::IValue& value : frozen_constants_of(module)) {
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() > 0)
      weights.push_back(value.toTensor());
  }
  return weights;
}

}  // namespace flopwatch::detail
