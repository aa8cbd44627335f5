// Who owns the work and the time, for models with no flopwatch line in them.
#include <torch/csrc/jit/api/module.h>

#include <thread>

#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

constexpr int kLayer = 2 * 10 * 8 * 8;  // Linear(8, 8) on input().
Tensor input() { return torch::randn({10, 8}); }

struct Block : nn::Module {
  nn::Linear in = register_module("in", nn::Linear(8, 8));
  nn::Linear out = register_module("out", nn::Linear(8, 8));
  std::function<Tensor(const Tensor&)> middle = [](const Tensor& x) { return x.tanh(); };

  Tensor forward(const Tensor& x) { return out(middle(in(x))); }
};

Tensor self_product(const Tensor& x) { return x.mm(x.t().mm(x)); }
constexpr int kSelfProduct = 2 * kLayer;

std::vector<std::string> blocks_of(const Report& report) {
  std::vector<std::string> paths;
  for (const ModuleRecord& module : report.modules) {
    if (module.is_block) paths.push_back(module.path);
  }
  return paths;
}

TEST(Attribution, GivesAProductWithoutWeightsToTheCommonAncestor) {
  nn::Sequential model(Block{}, Block{});
  model->at<Block>(1).middle = self_product;
  const Report report =
      profile(*model, [&] { self_product(model->forward(input())).sum().backward(); });
  EXPECT_EQ(report.module("m.0").forward_flops, 2 * kLayer);
  EXPECT_EQ(report.module("m.0").backward_flops, 3 * kLayer);
  EXPECT_EQ(report.module("m.1").forward_flops, (2 * kLayer) + kSelfProduct);
  EXPECT_EQ(report.module("m.1").backward_flops, 2 * ((2 * kLayer) + kSelfProduct));
  EXPECT_EQ(report.module("m.1.in").backward_flops, 2 * kLayer);
  EXPECT_EQ(report.module("(other)").forward_flops, kSelfProduct);
  EXPECT_EQ(report.module("(other)").backward_flops, 2 * kSelfProduct);
  EXPECT_EQ(report.module("m.1").attribution, Attribution::weights);
  EXPECT_EQ(report.module("m.1").type, "Block");
  EXPECT_EQ(report.module("m.1.in").type, "Linear");
}

TEST(Attribution, WarnsOfABlockThatEndsWithoutWeightsUnlessItHasAScope) {
  nn::Sequential model(Block{}, Block{});
  const auto first = [&] { return self_product(model->at<Block>(0).forward(input())); };
  const Report inferred = profile(*model, [&] { model->at<Block>(1).forward(first()); });
  EXPECT_EQ(inferred.module("m.0").forward_flops, 2 * kLayer);
  EXPECT_EQ(inferred.module("m").forward_flops, (4 * kLayer) + kSelfProduct);
  EXPECT_EQ(count_warnings(inferred, "owner_in_doubt"), 1);

  const Report scoped = profile(*model, [&] {
    const ModuleScope scope(*model[0]);
    first();
  });
  EXPECT_EQ(scoped.module("m.0").forward_flops, (2 * kLayer) + kSelfProduct);
  EXPECT_EQ(scoped.module("m.0").attribution, Attribution::scope);
  EXPECT_EQ(count_warnings(scoped, "owner_in_doubt"), 0);
}

TEST(Attribution, ChargesATiedWeightToTheCommonAncestor) {
  Block block;
  block.out->weight.set_data(block.in->weight);
  const Report report = profile(block, [&] { block.forward(input()); });
  EXPECT_EQ(report.module("m").forward_flops, 2 * kLayer);
  EXPECT_EQ(report.module("m.in").forward_flops, 0);
  EXPECT_EQ(count_warnings(report, "owner_in_doubt"), 1);
}

TEST(Attribution, TellsWeightsInOneFlatBufferApart) {
  Block block;
  const Tensor flat = torch::randn({2, 8, 8});
  block.in->weight.set_data(flat[1]);
  block.out->weight.set_data(flat[0]);
  const Report report = profile(block, [&] { block.out(block.forward(input())); });
  EXPECT_EQ(report.module("m.in").forward_flops, kLayer);
  EXPECT_EQ(report.module("m.out").forward_flops, 2 * kLayer);
}

TEST(Attribution, AddsUpCallsAndMicroBatches) {
  nn::Sequential model(Block{}, nn::Linear(8, 8));
  const Report report = profile(*model, [&] {
    for (int batch = 0; batch < 3; ++batch)
      model->forward(model->at<Block>(0).forward(input())).sum().backward();
  });
  EXPECT_EQ(report.module("m").calls, 3);
  EXPECT_EQ(report.module("m.0").calls, 6);
  EXPECT_EQ(report.module("m.0").forward_flops, 6 * 2 * kLayer);
  EXPECT_EQ(report.module("m").backward_flops, 3 * 9 * kLayer);
  EXPECT_EQ(report.module("m").parameters, 3 * ((8 * 8) + 8));
}

TEST(Attribution, KeepsTheNodeOfATrainedLayerBeforeAFrozenOne) {
  Block block;
  const Report report = profile(block, [&] {
    const Tensor trained = block.in(input());
    {
      const torch::NoGradGuard frozen;
      torch::addmm(block.out->bias, trained, block.out->weight);
    }
    trained.sum().backward();
  });
  EXPECT_EQ(report.module("m.in").backward_flops, kLayer);
  EXPECT_EQ(report.module("m.out").backward_flops, 0);
}

TEST(Attribution, FollowsWorkAcrossThreadsAndSteps) {
  Block block;
  Profiler profiler;
  profiler.attach("m", block);
  Tensor loss;
  {
    const StepGuard step = profiler.step();
    std::thread([&] { loss = block.forward(input()).sum(); }).join();
  }
  EXPECT_EQ(profiler.last_step().value().roots.at(0).forward_flops, 2 * kLayer);
  {
    const StepGuard step = profiler.step();
    loss.backward();
  }
  EXPECT_EQ(profiler.report().module("m.out").backward_flops, 2 * kLayer);
}

TEST(Attribution, KnowsTheOwnerOfAForwardBetweenSteps) {
  Block block;
  Profiler profiler;
  profiler.attach("m", block);
  {
    const StepGuard step = profiler.step();
    block.forward(input());
  }
  const Tensor loss = block.forward(input()).sum();
  {
    const StepGuard step = profiler.step();
    loss.backward();
  }
  EXPECT_EQ(profiler.report().module("m").backward_flops, 3 * kLayer);
}

TEST(Attribution, CountsThreadsThatRunAtOnce) {
  nn::Sequential model(Block{}, Block{}, Block{});
  const Report report = profile(*model, [&] {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (size_t i = 0; i < 3; ++i) {
      threads.emplace_back([&, i] {
        for (int n = 0; n < 100; ++n) model->at<Block>(i).forward(input()).sum().backward();
      });
    }
  });
  for (const char* path : {"m.0", "m.1", "m.2"}) {
    EXPECT_EQ(report.module(path).forward_flops, 100 * 2 * kLayer);
    EXPECT_EQ(report.module(path).backward_flops, 100 * 3 * kLayer);
  }
}

TEST(Attribution, TellsTheProductsOfOneCustomFunctionApart) {
  struct Fused : torch::autograd::Function<Fused> {
    using Context = torch::autograd::AutogradContext;
    static Tensor forward(Context* context, const Tensor& x, const Tensor& a, const Tensor& b) {
      const Tensor hidden = x.mm(a);
      context->save_for_backward({x, hidden, b});
      return hidden.mm(b);
    }
    static std::vector<Tensor> backward(Context* context, const std::vector<Tensor>& gradients) {
      const auto saved = context->get_saved_variables();
      return {Tensor(), saved[0].t().mm(gradients[0].mm(saved[2].t())),
              saved[1].t().mm(gradients[0])};
    }
  };
  const Block block;
  const Report report = profile(
      block, [&] { Fused::apply(input(), block.in->weight, block.out->weight).sum().backward(); });
  EXPECT_EQ(report.module("m.in").backward_flops, kLayer);
  EXPECT_EQ(report.module("m.out").backward_flops, 2 * kLayer);
}

TEST(Attribution, SeesInsideTorchScript) {
  const auto layer = [] {
    torch::jit::Module module("Layer");
    module.register_parameter("weight", leaf({8, 8}), false);
    module.define("def forward(self, x):\n  return torch.mm(x, self.weight)\n");
    return module;
  };
  torch::jit::Module model("Net");
  model.register_module("a", layer());
  model.register_module("b", layer());
  model.define(
      "def forward(self, x):\n  return self.b.forward(self.b.forward(self.a.forward(x)))\n");
  Profiler profiler;
  profiler.attach(model);
  for (int i = 0; i < 4; ++i) {  // The executor optimises the graph after its first runs.
    const StepGuard step = profiler.step();
    model.forward({input()}).toTensor().sum().backward();
  }
  const Report report = profiler.report();
  EXPECT_EQ(report.module("model.a").backward_flops, kLayer);
  EXPECT_EQ(report.module("model.b").forward_flops, 2 * kLayer);
  EXPECT_EQ(report.module("model.b").backward_flops, 4 * kLayer);
  EXPECT_EQ(report.module("model.b").type, "Layer");
}

TEST(Attribution, FindsTheOutermostRepeatedCompositesOrWhatIsAskedFor) {
  using Paths = std::vector<std::string>;
  const auto stage = [] { return nn::ModuleList(Block{}, Block{}); };
  const nn::ModuleList stages(stage(), stage(), nn::Linear(8, 8), nn::Linear(8, 8));
  const auto blocks = [&](Paths patterns) {
    return blocks_of(profile(*stages, [] {}, {.blocks = std::move(patterns)}));
  };
  EXPECT_EQ(blocks({}), (Paths{"m.0", "m.1"}));
  EXPECT_EQ(blocks({"Block"}), (Paths{"m.0.0", "m.0.1", "m.1.0", "m.1.1"}));
  EXPECT_EQ(blocks({"m.1.*"}), (Paths{"m.1.0", "m.1.1"}));
  EXPECT_EQ(blocks({"0.?.in", "3"}), (Paths{"m.0.0.in", "m.0.1.in", "m.3"}));
  EXPECT_TRUE(fails_with([&] { blocks({"Blok"}); }, "\"Blok\" matches no attached module"));
}

TEST(Attribution, KeepsARegionApartFromTheModulesInIt) {
  Block block;
  const Report report = profile(block, [&] {
    const ModuleScope region("loss");
    self_product(block.forward(input())).sum().backward();
  });
  EXPECT_EQ(report.module("loss").forward_flops, kSelfProduct);
  EXPECT_EQ(report.module("loss").backward_flops, 2 * kSelfProduct);
  EXPECT_EQ(report.module("m").forward_flops, 2 * kLayer);
}

// A sleep is a lower bound on the time of its owner. The parts must not add up to more than the
// step, which leaves no room for a sleep to be counted twice.
constexpr double kSleepMs = 20;
void sleep() { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(kSleepMs)); }

TEST(Attribution, GivesTimeToTheBlockAndPhaseThatSpentIt) {
  for (const bool scopes : {false, true}) {
    nn::Sequential model(Block{}, Block{}, Block{});
    model->at<Block>(0).middle = [](const Tensor& x) {
      sleep();
      return x;
    };
    model->at<Block>(1).middle = [](const Tensor& x) {
      Tensor y = x.tanh();
      y.register_hook([](const Tensor&) { sleep(); });
      return y;
    };
    const Report report = profile(*model, [&] {
      Tensor x = input();
      for (const auto& block : model->children()) {
        const auto scope =
            scopes ? std::optional<ModuleScope>(std::in_place, *block) : std::nullopt;
        x = block->as<Block>()->forward(x);
      }
      sleep();  // Neither this
      x.sum().backward();
      sleep();  // nor this is the model's.
    });
    EXPECT_GE(report.module("m.0").forward_ms, kSleepMs);
    EXPECT_GE(report.module("m.1").backward_ms, kSleepMs);
    const ModuleRecord& root = report.module("m");
    EXPECT_GE(report.summary.time_ms,
              root.forward_ms.value() + root.backward_ms.value() + (2 * kSleepMs));
    EXPECT_FALSE(report.module("m.0.in").forward_ms);
  }
}

TEST(Attribution, TimesEveryModuleOnRequest) {
  Block block;
  const Report report =
      profile(block, [&] { block.forward(input()).sum().backward(); }, {.time_all = true});
  EXPECT_GT(report.module("m.in").forward_ms, 0);
  EXPECT_GT(report.module("m.in").backward_ms, 0);
}

}  // namespace
}  // namespace flopwatch::test
