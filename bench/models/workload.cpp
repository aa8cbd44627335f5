#include "bench/models/workload.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <torch/optim/adamw.h>

#include "bench/models/dit.h"
#include "bench/models/wan.h"

namespace flopwatch::models {
namespace {

std::vector<std::pair<std::string, WorkloadFactory>> catalogue() {
  std::vector<std::pair<std::string, WorkloadFactory>> entries;
  const std::pair<const char*, DiTConfig> dits[] = {
      {"s", {.depth = 12, .width = 384, .heads = 6}},
      {"b", {.depth = 12, .width = 768, .heads = 12}},
      {"l", {.depth = 24, .width = 1024, .heads = 16}},
      {"xl", {.depth = 28, .width = 1152, .heads = 16}},
  };
  for (auto [size, config] : dits) {
    for (const int64_t patch : {2, 4, 8}) {
      config.patch = patch;
      entries.emplace_back(absl::StrCat("dit-", size, "-", patch),
                           std::bind_front(dit_workload, config));
    }
  }
  // 81 frames of 480 x 832 pixels; 49 frames for the 5B model, whose VAE compresses more.
  const std::pair<const char*, WanConfig> wans[] = {
      {"wan-1.3b", {.depth = 30, .heads = 12, .ffn_width = 8960}},
      {"wan-5b",
       {.depth = 30,
        .heads = 24,
        .ffn_width = 14336,
        .channels = 48,
        .latent = {13, 30, 52},
        .time_per_token = true}},
      {"wan-14b", {.depth = 40, .heads = 40, .ffn_width = 13824}},
      {"wan-tiny",
       {.depth = 4,
        .heads = 4,
        .ffn_width = 512,
        .latent = {4, 16, 16},
        .head_width = 32,
        .text_tokens = 32,
        .text_width = 128,
        .with_encoders = true}},
  };
  for (const auto& [name, config] : wans)
    entries.emplace_back(name, std::bind_front(wan_workload, config));
  return entries;
}

}  // namespace

WorkloadFactory workload_named(std::string_view name) {
  std::vector<std::string> names;
  for (const auto& [known, factory] : catalogue()) {
    if (known == name) return factory;
    names.push_back(known);
  }
  TORCH_CHECK_VALUE(false, "unknown model \"", name, "\"; choose from ",
                    absl::StrJoin(names, ", "));
}

Trainer::Trainer(const Workload& workload)
    : loss_(workload.loss),
      optimizer_(
          std::make_unique<torch::optim::AdamW>(workload.models.back().second->parameters(),
                                                // The default epsilon is 0 in half precision.
                                                torch::optim::AdamWOptions(1e-4).eps(1e-6))) {}

Tensor Trainer::step() {
  optimizer_->zero_grad();
  const Tensor loss = loss_();
  loss.backward();
  const ModuleScope scope("optimizer");
  optimizer_->step();
  return loss.detach();
}

}  // namespace flopwatch::models
