// The rules through real ops. tests/python covers the rarer ones, and the CUDA kernels on meta
// tensors.
#include <torch/library.h>

#include "hooks/rules/rule.h"
#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

struct Case {
  const char* name;
  std::function<Tensor()> run;
  int forward;
  int backward;
};

void check(const std::vector<Case>& cases, int64_t FlopsByKind::* kind) {
  for (const Case& c : cases) {
    const Summary summary = summary_of([&] {
      if (const Tensor result = c.run(); result.requires_grad()) result.sum().backward();
    });
    EXPECT_EQ(summary.forward_flops, c.forward) << c.name;
    EXPECT_EQ(summary.backward_flops, c.backward) << c.name;
    EXPECT_EQ(summary.flops_by_kind.*kind, c.forward + c.backward) << c.name;
  }
}

TEST(Rules, CountTwoFlopsPerMultiplyAdd) {
  const Tensor a = torch::ones({3, 5}), b = torch::ones({5, 7}), bias = torch::ones({7});
  constexpr int kOne = 2 * 3 * 5 * 7;
  check({{"plain product", [&] { return a.mm(b); }, kOne, 0},
         {"the bias is free", [&] { return bias.addmm(a, b); }, kOne, 0},
         {"one gradient", [&] { return a.mm(leaf({5, 7})); }, kOne, kOne},
         {"both gradients", [&] { return leaf({3, 5}).mm(leaf({5, 7})); }, kOne, 2 * kOne},
         {"batched", [&] { return leaf({4, 3, 5}).bmm(leaf({4, 5, 7})); }, 4 * kOne, 8 * kOne},
         {"in place", [&] { return torch::zeros({3, 7}).addmm_(a, b); }, kOne, 0},
         {"no rows, no work", [&] { return torch::ones({0, 5}).mm(b); }, 0, 0}},
        &FlopsByKind::matmul);
}

TEST(Rules, PriceAProductByItsOperandsAndNotItsAccumulator) {
  const Tensor half = torch::ones({2, 2}, torch::kBFloat16), sum = torch::ones({2, 2});
  EXPECT_EQ(detail::matrix_product(half, half, &sum).work.dtype, torch::kBFloat16);
}

TEST(Rules, CountConvolutions) {
  // 2 * batch * positions * weight elements.
  constexpr int kStrided = 2 * 2 * 5 * (6 * 4 * 3);
  constexpr int kGrouped = 2 * 2 * (5 * 7) * (6 * 2 * 9);
  constexpr int kDilated = 2 * (1 * 2 * 3) * (2 * 3 * 27);
  constexpr int kTransposed = 2 * 2 * (5 * 7) * (4 * 3 * 9);
  check(
      {{"1-D, strided", [] { return conv1d(leaf({2, 4, 11}), leaf({6, 4, 3}), {}, 2); }, kStrided,
        2 * kStrided},
       {"2-D, grouped, weight only",
        [] { return conv2d(torch::ones({2, 4, 5, 7}), leaf({6, 2, 3, 3}), {}, 1, 1, 1, 2); },
        kGrouped, kGrouped},
       {"3-D, dilated",
        [] {
          return conv3d(leaf({1, 3, 5, 6, 7}), leaf({2, 3, 3, 3, 3}), {}, 1, at::IntArrayRef{0}, 2);
        },
        kDilated, 2 * kDilated},
       {"transposed",
        [] { return conv_transpose2d(leaf({2, 4, 5, 7}), leaf({4, 3, 3, 3}), {}, 2); }, kTransposed,
        2 * kTransposed}},
      &FlopsByKind::convolution);
}

TEST(Rules, CountAttentionAlikeFusedAndUnfused) {
  constexpr int kProduct = 2 * 2 * 3 * 10 * 14 * 8;
  for (const double dropout : {0.0, 0.1}) {  // With dropout, the CPU has no fused kernel.
    const auto attention = [dropout](bool query, bool key, bool value) {
      return [=] {
        return scaled_dot_product_attention(torch::randn({2, 3, 10, 8}).requires_grad_(query),
                                            torch::randn({2, 3, 14, 8}).requires_grad_(key),
                                            torch::randn({2, 3, 14, 8}).requires_grad_(value), {},
                                            dropout);
      };
    };
    check({{"all train", attention(true, true, true), 2 * kProduct, 4 * kProduct},
           {"query only", attention(true, false, false), 2 * kProduct, 2 * kProduct},
           {"key and value", attention(false, true, true), 2 * kProduct, 3 * kProduct},
           {"value only", attention(false, false, true), 2 * kProduct, kProduct}},
          &FlopsByKind::attention);
  }
}

TEST(Rules, StayExactBeyondADouble) {
  const auto meta = [](int64_t rows, int64_t columns) {
    return torch::empty({rows, columns}, torch::kMeta);
  };
  EXPECT_EQ(summary_of([&] { meta(300'001, 300'003).mm(meta(300'003, 300'005)); }).forward_flops,
            2LL * 300'001 * 300'003 * 300'005);
  const Report report =
      profile(nn::Module(), [&] { meta(2'000'000, 2'000'000).mm(meta(2'000'000, 2'000'000)); });
  ASSERT_EQ(report.uncounted.size(), 1);
  EXPECT_EQ(report.uncounted[0].op, "aten::mm");
}

TEST(Rules, CountNothingForAnOpThatThrows) {
  const Summary summary = summary_of([] {
    EXPECT_THROW(torch::ones({3, 5}).mm(torch::ones({4, 7})), c10::Error);
    torch::ones({1, 2}).mm(torch::ones({2, 3}));
  });
  EXPECT_EQ(summary.forward_flops, 2 * 1 * 2 * 3);
}

// An op with a product inside, defined for as long as the object lives.
class CustomOp {
 public:
  explicit CustomOp(const std::string& name) : name_("flopwatch_test::" + name) {
    library_.def((name + "(Tensor x, Tensor w) -> Tensor").c_str());
    library_.impl(name.c_str(),
                  torch::dispatch(c10::DispatchKey::CPU,
                                  [](const Tensor& x, const Tensor& w) { return x.mm(w); }));
  }
  Tensor operator()(const Tensor& x, const Tensor& w) const {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(name_.c_str(), "")
        .typed<Tensor(const Tensor&, const Tensor&)>()
        .call(x, w);
  }

 private:
  std::string name_;
  torch::Library library_{torch::Library::FRAGMENT, "flopwatch_test", std::nullopt, __FILE__,
                          __LINE__};
};

TEST(Rules, TakeACustomOpsCountFromItsRule) {
  register_rule("flopwatch_test::ruled", [](Values inputs, Values outputs) {
    return inputs[0].toTensor().numel() + outputs[0].toTensor().numel();
  });
  const CustomOp op("ruled");
  nn::Sequential model(nn::Linear(4, 4), nn::Linear(7, 5));
  const Report report =
      profile(*model, [&] { op(torch::ones({3, 5}), model[1]->parameters()[0].detach()); });
  EXPECT_EQ(report.summary.forward_flops, (3 * 5) + (3 * 7));
  EXPECT_EQ(report.module("m.1").forward_flops, (3 * 5) + (3 * 7));
}

TEST(Rules, SurviveARuleThatThrows) {
  const CustomOp op("broken");
  register_rule("flopwatch_test::broken",
                [](Values, Values) -> Work { throw std::runtime_error("no idea"); });
  const Report report = profile(nn::Module(), [&] {
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(op(torch::ones({1, 5}), torch::ones({5, 1})).item<int>(), 5);
  });
  ASSERT_EQ(report.uncounted.size(), 1);
  EXPECT_EQ(report.uncounted[0].calls, 2);
  EXPECT_EQ(count_warnings(report, "rule_failed"), 1);
}

TEST(Rules, RefuseWhatCannotBeIntercepted) {
  const auto rule = [](Values, Values) { return Work{}; };
  EXPECT_TRUE(fails_with([&] { register_rule("gemm", rule); }, "namespace::op"));
  EXPECT_TRUE(fails_with([&] { register_rule("aten::einsum", rule); }, "composite"));
}

TEST(Rules, AddFlopsChargesTheCurrentModuleAndPhase) {
  nn::Sequential model(nn::Identity{});
  add_flops(1);  // Outside a step.
  const Report report = profile(*model, [&] {
    Tensor y;
    {
      const ModuleScope scope(*model[0]);
      add_flops({100, Kind::attention});
      y = leaf({1}) * 2;
    }
    y.register_hook([](const Tensor&) { add_flops(30); });
    y.backward();
    add_flops(-5);
  });
  EXPECT_EQ(report.module("m.0").forward_flops, 100);
  EXPECT_EQ(report.module("m.0").backward_flops, 30);
  EXPECT_EQ(report.summary.flops_by_kind.attention, 100);
  EXPECT_EQ(report.summary.forward_flops, 100);
  EXPECT_EQ(count_warnings(report, "rule_failed"), 1);
}

}  // namespace
}  // namespace flopwatch::test
