// Profiles a small diffusion transformer that has no flopwatch line in it.
//
//   train_dit [OUTPUT_FOLDER]
#include <flopwatch/flopwatch.h>
#include <torch/torch.h>

#include <iostream>

namespace {

namespace nn = torch::nn;

constexpr int64_t kBatch = 4, kTokens = 64, kPatch = 16, kWidth = 128, kHeads = 4, kDepth = 4;

struct Block : nn::Module {
  nn::Linear modulation = register_module("modulation", nn::Linear(kWidth, 2 * kWidth));
  nn::Linear qkv = register_module("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear proj = register_module("proj", nn::Linear(kWidth, kWidth));
  nn::Sequential mlp = register_module(
      "mlp",
      nn::Sequential(nn::Linear(kWidth, 4 * kWidth), nn::GELU(), nn::Linear(4 * kWidth, kWidth)));

  torch::Tensor forward(torch::Tensor x, const torch::Tensor& time) {
    const auto gates = modulation(time).chunk(2, -1);
    const auto heads =
        qkv(torch::layer_norm(x, kWidth)).unflatten(-1, {3, kHeads, -1}).permute({2, 0, 3, 1, 4});
    const auto attended = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2]);
    x = x + gates[0] * proj(attended.transpose(1, 2).flatten(2));
    return x + gates[1] * mlp->forward(torch::layer_norm(x, kWidth));
  }
};

struct DiT : nn::Module {
  nn::Linear embed = register_module("embed", nn::Linear(kPatch, kWidth));
  nn::Linear embed_time = register_module("embed_time", nn::Linear(1, kWidth));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
  nn::Linear head = register_module("head", nn::Linear(kWidth, kPatch));

  DiT() {
    for (int64_t i = 0; i < kDepth; ++i) blocks->push_back(std::make_shared<Block>());
  }

  torch::Tensor forward(const torch::Tensor& patches, const torch::Tensor& time) {
    torch::Tensor x = embed(patches);
    const torch::Tensor moment = torch::silu(embed_time(time));
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x, moment);
    return head(x);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  DiT dit;
  torch::optim::AdamW optimizer(dit.parameters());
  const torch::Tensor images = torch::randn({kBatch, kTokens, kPatch});

  flopwatch::Profiler profiler({.output = argc > 1 ? argv[1] : "", .log_every = 1});
  profiler.attach("dit", dit);
  for (int i = 0; i < 5; ++i) {
    auto step = profiler.step();
    const torch::Tensor time = torch::rand({kBatch, 1, 1});
    const torch::Tensor velocity = torch::randn_like(images) - images;
    const torch::Tensor loss =
        torch::mse_loss(dit.forward(images + time * velocity, time), velocity);
    optimizer.zero_grad();
    loss.backward();
    {
      const flopwatch::ModuleScope scope("optimizer");
      optimizer.step();
    }
    step.log("loss", loss);
    step.add_tokens(kBatch * kTokens);
  }
  std::cout << profiler.report();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
