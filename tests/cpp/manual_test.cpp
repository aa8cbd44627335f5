#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

TEST(Readme, HasASnippetThatRuns) {
  const ScratchFolder folder;
  create_directories(folder.path);
  const auto before = std::filesystem::current_path();
  current_path(folder.path);
  nn::Linear dit(4, 2);
  const auto loader = std::make_unique<std::vector<Tensor>>(2, torch::ones({3, 4}));
  const auto train_on = [&](const Tensor& batch) { return dit(batch).sum(); };
  testing::internal::CaptureStdout();
  {
#include "readme_snippet.inc"
  }
  EXPECT_TRUE(has_text(testing::internal::GetCapturedStdout(), "forward 48,"));
  EXPECT_FALSE(folder.read("runs/dit/report.html").empty());
  current_path(before);
}

}  // namespace
}  // namespace flopwatch::test
