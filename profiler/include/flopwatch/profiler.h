// Counts and times the steps of a training loop.
//
//   flopwatch::Profiler profiler({.output = "runs/dit", .log_every = 10});
//   profiler.attach("dit", *dit);
//   for (auto& batch : *loader) {
//     auto step = profiler.step();
//     step.log("loss", train_on(batch));
//   }
//   std::cout << profiler.report();
//
// Misuse throws c10::Error at once. A fault of the profiler itself is a warning, and never reaches
// the step. With FLOPWATCH_DISABLE=1 in the environment every call does nothing.
#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "flopwatch/module_scope.h"
#include "flopwatch/options.h"
#include "flopwatch/report.h"

namespace torch::nn {
template <typename Contained>
class ModuleHolder;
}

namespace flopwatch {

class StepGuard;

namespace detail {
class Session;

// These two serve `run_benchmark`.
void leave_out(StepGuard& step, double ms);
/// While it lives, this thread's ops count only when `is_timed` is null or points to true.
struct CountOnlyWhile {
  explicit CountOnlyWhile(const bool* is_timed) noexcept;
  CountOnlyWhile(const CountOnlyWhile&) = delete;
  CountOnlyWhile& operator=(const CountOnlyWhile&) = delete;
  ~CountOnlyWhile();
};
}  // namespace detail

/// One training step, measured from Profiler::step() until the guard is destroyed.
///
/// Work on any thread counts, but only the thread that opened the guard may use it. A step left by
/// an exception is recorded as `failed`.
class [[nodiscard]] StepGuard {
 public:
  StepGuard(StepGuard&& other) noexcept = default;  ///< `other` no longer ends the step.
  StepGuard& operator=(StepGuard&&) = delete;
  ~StepGuard();  ///< Never throws and never waits for the device.

  /// A later value replaces an earlier one of the same name.
  void log(std::string_view name, double value);
  /// Reads a device's `value` later, without a sync. Throws unless it has one element.
  void log(std::string_view name, const at::Tensor& value);
  /// Both add up over a step, and throw for a negative count.
  void add_tokens(int64_t count);
  void add_samples(int64_t count);

 private:
  friend class Profiler;
  friend void detail::leave_out(StepGuard& step, double ms);
  explicit StepGuard(std::shared_ptr<detail::Session> session);

  std::shared_ptr<detail::Session> session_;  // Null once moved from.
  int exceptions_at_start_;
};

/// Something that the loop does besides training, from Profiler::activity() until the guard is
/// destroyed, on the same thread.
class [[nodiscard]] ActivityGuard {
 public:
  ActivityGuard(ActivityGuard&& other) noexcept = default;  ///< `other` no longer ends it.
  ActivityGuard& operator=(ActivityGuard&&) = delete;
  ~ActivityGuard();

 private:
  friend class Profiler;
  ActivityGuard(std::shared_ptr<detail::Session> session, std::string name);

  std::shared_ptr<detail::Session> session_;  // Null once moved from.
  std::string name_;
};

/// Use a profiler from one thread at a time. One step is open at a time in a process.
class Profiler {
 public:
  /// Throws for a bad option, or an output folder that cannot be written.
  explicit Profiler(const Options& options = {});
  Profiler(Profiler&&) noexcept = default;  ///< The other may then only be destroyed.
  Profiler& operator=(Profiler&&) = delete;
  ~Profiler();  ///< Closes.

  /// Gives every module of `model` a row, under paths that start with `name`. The model is neither
  /// changed nor kept alive, and may move to another dtype or device. Under the name of a model
  /// that has died, it goes on in the same rows. Throws if the name is taken, or a step is open.
  void attach(std::string name, const torch::nn::Module& model);
  void attach(std::string name, const torch::jit::Module& model);
  template <typename Module>
  void attach(std::string name, const std::shared_ptr<Module>& model) {
    TORCH_CHECK_VALUE(model, "flopwatch: the model \"", name, "\" is null");
    attach(std::move(name), *model);
  }
  template <typename Module>
  void attach(std::string name, const torch::nn::ModuleHolder<Module>& model) {
    attach(std::move(name), model.is_empty() ? nullptr : model.ptr());
  }
  /// Attaches it as "model".
  template <typename Module>
  void attach(const std::shared_ptr<Module>& model) {
    attach("model", model);
  }
  template <typename Module>
  void attach(const torch::nn::ModuleHolder<Module>& model) {
    attach("model", model);
  }
  void attach(const torch::nn::Module& model) { attach("model", model); }
  void attach(const torch::jit::Module& model) { attach("model", model); }
  /// For a model whose ops cannot be seen, such as an AOTInductor package. `count` is the JSON file
  /// of `flopwatch.count`, whose forward a ModuleScope of this name then charges, in place of what
  /// runs inside it. Throws as `attach` does, and if the file is missing or damaged.
  void attach_count(const std::string& name, const std::filesystem::path& count);

  /// Throws if a step is open, the profiler is closed, or a pattern of the options matches nothing.
  /// Steps of one `kind` are also summarised apart. By default it names the models that train.
  StepGuard step(std::optional<std::string> kind = std::nullopt);
  /// Gives time to "data", "eval" or "save" in `loop_ms`, in a step or between two, and throws for
  /// any other name. Evaluation is no part of any step: its work is in `eval_flops` alone.
  ActivityGuard activity(std::string_view name);

  /// `callback` receives each finished step, in order, on the caller's thread at a step boundary.
  /// If it throws, that is a warning.
  void on_step(std::function<void(const StepRecord&)> callback);

  const Options& options() const;
  /// The newest finished step.
  std::optional<StepRecord> last_step() const;
  /// Waits for the results of the steps that have ended. Still works after close().
  Report report();
  /// Waits likewise, and completes the files. A step that is still open ends as `failed`.
  void close();

 private:
  std::shared_ptr<detail::Session> session_;
};

}  // namespace flopwatch
