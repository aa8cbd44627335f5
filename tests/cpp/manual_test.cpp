// Runs every C++ snippet of the manual, as tests/manual_snippets.cmake has copied it.
#include <fstream>
#include <map>

#include "manual_includes.inc"
#include "tests/cpp/support.h"

namespace flopwatch::test {
namespace {

TEST(Manual, HasSnippetsThatRun) {
  const ScratchFolder folder;
  create_directories(folder.path);
  const auto before = std::filesystem::current_path();
  current_path(folder.path);

  // These stand for the reader's own code.
  nn::Linear dit(4, 2);
  const Tensor inputs = torch::ones({3, 4});
  const auto loader = std::make_unique<std::vector<Tensor>>(2, inputs);
  const auto train_on = [&](const Tensor& batch) { return dit(batch).sum(); };
  const struct {
    static void run(const Tensor& /*inputs*/) {}
  } package;
  std::ofstream("vit.json") << profile(*dit, [&] { dit(inputs); }).to_json();

  std::map<std::string, std::string> printed;
  const auto run_snippet = [&](const std::string& page, const std::function<void()>& snippet) {
    testing::internal::CaptureStdout();
    EXPECT_NO_THROW(snippet()) << page;
    printed[page] += testing::internal::GetCapturedStdout();
  };
#include "manual_snippets.inc"

  // Both pages run the layer once in a step: 2 * 3 * 4 * 2 FLOPs.
  EXPECT_TRUE(has_text(printed["README.md"], "forward 48,"));
  EXPECT_TRUE(has_text(printed["cpp.md"], "forward 48, backward 0 (replayed)"));
  EXPECT_FALSE(folder.read("runs/dit/report.html").empty());
  current_path(before);
}

}  // namespace
}  // namespace flopwatch::test
