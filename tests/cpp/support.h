#pragma once

#include <gtest/gtest.h>
#include <torch/torch.h>

#include "bench/scratch_folder.h"
#include "flopwatch/flopwatch.h"

namespace flopwatch::test {

namespace nn = torch::nn;
using torch::Tensor;

/// The report of one step that runs `body`, with `model` attached as "m".
inline Report profile(const nn::Module& model, const std::function<void()>& body,
                      Options options = {}) {
  options.warmup_steps = 0;
  Profiler profiler(options);
  profiler.attach("m", model);
  {
    const StepGuard step = profiler.step();
    body();
  }
  return profiler.report();
}

inline Summary summary_of(const std::function<void()>& body, const Options& options = {}) {
  return profile(nn::Module(), body, options).summary;
}

inline Tensor leaf(at::IntArrayRef sizes) { return torch::randn(sizes).requires_grad_(); }

inline int64_t count_warnings(const Report& report, std::string_view code) {
  return std::ranges::count(report.warnings, code, &Warning::code);
}

inline testing::AssertionResult has_text(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << part << "\" in:\n" << text;
}

inline testing::AssertionResult fails_with(const std::function<void()>& body,
                                           std::string_view part) {
  try {
    body();
  } catch (const c10::Error& error) {
    return has_text(error.what_without_backtrace(), part);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Sets an environment variable for a while.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace flopwatch::test
