// The reference models: their published counts, and that profiling changes nothing.
#include <ATen/autocast_mode.h>

#include "bench/models/count.h"
#include "bench/models/dit.h"
#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

using models::Build;
using models::Workload;

TEST(Models, HaveTheMultiplyAddsOfTheOriginalDiT) {
  const std::pair<const char*, int64_t> cases[] = {
      {"dit-s-8", 357'974'016},    {"dit-s-4", 1'412'579'328},   {"dit-s-2", 6'055'673'856},
      {"dit-b-8", 1'417'543'680},  {"dit-b-4", 5'565'186'048},   {"dit-b-2", 23'005'102'080},
      {"dit-l-8", 5'011'406'848},  {"dit-l-4", 19'695'665'152},  {"dit-l-2", 80'697'622'528},
      {"dit-xl-8", 7'392'411'648}, {"dit-xl-4", 29'043'671'040}, {"dit-xl-2", 118'621'421'568}};
  for (const auto& [name, multiply_adds] : cases) {
    EXPECT_EQ(models::count(name).summary.forward_flops, 2 * multiply_adds) << name;
  }
}

TEST(Models, HaveTheFlopsOfDiffusersWan) {
  const std::tuple<const char*, int64_t, int64_t, int64_t> cases[] = {
      {"wan-1.3b", 283'001'787'777'024, 565'990'691'438'592, 9'432'667'127'808},
      {"wan-5b", 55'743'742'377'984, 111'460'644'618'240, 1'834'380'214'272},
      {"wan-14b", 1'678'370'283'192'320, 3'356'697'619'333'120, 41'956'966'400'000}};
  for (const auto& [name, forward, backward, block] : cases) {
    const Report report = models::count(name);
    EXPECT_EQ(report.summary.forward_flops, forward) << name;
    EXPECT_EQ(report.summary.backward_flops, backward) << name;
    EXPECT_EQ(report.module("dit.blocks.0").forward_flops, block) << name;
    EXPECT_EQ(report.module("dit.blocks.29").backward_flops, 2 * block) << name;
    EXPECT_FALSE(report.summary.time_ms);
  }
}

Workload small_model(bool is_wan, const Build& build) {
  torch::manual_seed(0);
  if (is_wan) return models::workload_named("wan-tiny")(build, 1);
  return models::dit_workload({.depth = 3, .width = 32, .heads = 2, .latent_size = 8}, build, 2);
}

class Autocast {
 public:
  Autocast() { at::autocast::set_autocast_enabled(at::kCPU, true); }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();
  }
};

enum class Mode : uint8_t { plain, autocast, moved, checkpoint };

Report report_of(bool is_wan, Mode mode, bool scopes) {
  const Workload workload =
      small_model(is_wan, {.checkpoint = mode == Mode::checkpoint, .scopes = scopes});
  Profiler profiler;
  for (const auto& [name, model] : workload.models) profiler.attach(name, *model);
  for (int i = 0; i < 2; ++i) {
    if (mode == Mode::moved && i == 1) workload.models.back().second->to(torch::kDouble);
    const StepGuard step = profiler.step();
    std::optional<Autocast> autocast;
    if (mode == Mode::autocast) autocast.emplace();
    const Tensor loss = workload.loss();
    autocast.reset();
    loss.backward();
  }
  return profiler.report();
}

TEST(Models, GetTheSameFlopsWithAndWithoutScopes) {
  for (const bool is_wan : {false, true}) {
    for (const Mode mode : {Mode::plain, Mode::autocast, Mode::moved, Mode::checkpoint}) {
      const Report scoped = report_of(is_wan, mode, true);
      const Report inferred = report_of(is_wan, mode, false);
      for (const ModuleRecord& exact : scoped.modules) {
        SCOPED_TRACE(exact.path + " in mode " + std::to_string(static_cast<int>(mode)));
        const ModuleRecord& other = inferred.module(exact.path);
        EXPECT_EQ(other.forward_flops, exact.forward_flops);
        EXPECT_EQ(other.backward_flops, exact.backward_flops);
        EXPECT_EQ(other.recompute_flops, exact.recompute_flops);
        if (exact.forward_flops > 0) {
          EXPECT_EQ(other.calls, exact.calls);
        }
      }
      const ModuleRecord& block = inferred.module("dit.blocks.1");
      EXPECT_EQ(block.attribution, Attribution::weights);
      EXPECT_EQ(scoped.module("dit.blocks.1").attribution, Attribution::scope);
      // Width d and t tokens: 12 d^2 per token for a DiT, and its modulation; Wan adds
      // cross-attention to 32 words.
      const int64_t d = is_wan ? 128 : 32, t = is_wan ? 256 : 16;
      const int64_t own = (12 * d * d * t) + (2 * t * t * d);
      const int64_t flops = is_wan ? 2 * (own + (2 * d * d * (t + 32)) + (2 * t * 32 * d))
                                   : 2 * (own + (6 * d * d)) * 2;
      EXPECT_EQ(block.forward_flops, flops);
      EXPECT_EQ(block.backward_flops, 2 * flops);
      EXPECT_EQ(block.recompute_flops, mode == Mode::checkpoint ? flops : 0);
      EXPECT_EQ(block.recompute_ms > 0, mode == Mode::checkpoint);
      EXPECT_EQ(inferred.module("(other)").forward_flops, 0);
    }
  }
}

TEST(Models, ShowFrozenEncodersApart) {
  const Report report = report_of(true, Mode::plain, false);
  const ModuleRecord& vae = report.module("vae");
  EXPECT_EQ(vae.forward_flops,
            2 * 27 * ((8 * 32 * 32 * 3 * 32) + (4 * 16 * 16 * ((32 * 64) + (64 * 16)))));
  EXPECT_EQ(vae.backward_flops, 0);
  EXPECT_FALSE(vae.tflops_3x);
  EXPECT_EQ(report.summary.forward_flops, vae.forward_flops +
                                              report.module("text_encoder").forward_flops +
                                              report.module("dit").forward_flops);
  EXPECT_EQ(count_warnings(report, "rates_differ"), 1);
}

// The losses, then the last gradients and weights, then a random number.
std::vector<Tensor> train(bool is_wan, const Build& build, bool profiled) {
  const Workload workload = small_model(is_wan, build);
  models::Trainer trainer(workload);
  Profiler profiler;
  for (const auto& [name, model] : workload.models) profiler.attach(name, *model);
  std::vector<Tensor> results;
  for (int i = 0; i < 3; ++i) {
    const auto step = profiled ? std::optional(profiler.step()) : std::nullopt;
    results.push_back(trainer.step());
  }
  for (const Tensor& parameter : workload.models.back().second->parameters()) {
    results.insert(results.end(), {parameter.grad(), parameter});
  }
  results.push_back(torch::rand({1}));
  return results;
}

TEST(Models, TrainBitIdenticallyUnderTheProfiler) {
  for (const bool is_wan : {false, true}) {
    for (const Build& build : {Build{}, Build{.checkpoint = true}, Build{.scopes = true}}) {
      const auto bare = train(is_wan, build, false);
      const auto profiled = train(is_wan, build, true);
      for (size_t i = 0; i < bare.size(); ++i) ASSERT_TRUE(bare[i].equal(profiled.at(i))) << i;
    }
  }
}

TEST(Models, GetTheSameGradientsFromCheckpointing) {
  const auto plain = train(false, {}, false);
  const auto checkpointed = train(false, {.checkpoint = true}, false);
  for (size_t i = 0; i < plain.size(); ++i)
    ASSERT_TRUE(plain[i].allclose(checkpointed.at(i), 1e-3, 1e-5)) << i;
}

TEST(Models, Learn) {
  const Workload workload = small_model(false, {});
  models::Trainer trainer(workload);
  const auto loss = [&] {
    torch::manual_seed(1);
    return trainer.step().item<double>();
  };
  const double first = loss();
  for (int i = 0; i < 20; ++i) loss();
  EXPECT_LT(loss(), 0.9 * first);
}

}  // namespace
}  // namespace flopwatch::test
