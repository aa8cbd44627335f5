#include "profiler/run_setup.h"

#include <absl/strings/numbers.h>
#include <c10/util/Exception.h>

#include <cmath>
#include <cstdlib>

#include "profiler/gpu/device.h"

namespace flopwatch::detail {
namespace {

std::optional<int> integer_from_environment(const char* name) {
  const char* text = std::getenv(name);
  int value = 0;
  return text && absl::SimpleAtoi(text, &value) ? std::optional(value) : std::nullopt;
}

void check_not_negative(const char* name, int64_t value) {
  TORCH_CHECK_VALUE(value >= 0, "flopwatch: ", name, " must be 0 or more, not ", value);
}

}  // namespace

bool asks_for_gpu_timer(const Options& options) {
  return options.timer == "cupti" || options.timer == "events";
}

void check_options(const Options& options) {
  check_not_negative("warmup_steps", options.warmup_steps);
  check_not_negative("log_every", options.log_every);
  check_not_negative("blocks_every", options.blocks_every);
  TORCH_CHECK_VALUE(
      options.timer == "auto" || options.timer == "host" || asks_for_gpu_timer(options),
      R"(flopwatch: timer must be "auto", "cupti", "events" or "host", not ")", options.timer, '"');
  if (const auto reason = asks_for_gpu_timer(options) ? why_no_gpu() : std::nullopt) {
    TORCH_CHECK(false, "flopwatch: timer \"", options.timer, "\" cannot work here: ", *reason);
  }
  TORCH_CHECK_VALUE(options.causal == "dense" || options.causal == "half",
                    R"(flopwatch: causal must be "dense" or "half", not ")", options.causal, '"');
  if (const auto peak = options.peak_tflops) {
    TORCH_CHECK_VALUE(std::isfinite(*peak) && *peak > 0,
                      "flopwatch: peak_tflops must be a positive number, not ", *peak);
  }
}

RunInfo describe_run(const Options& options) {
  RunInfo run;
  run.flopwatch = FLOPWATCH_VERSION;
  run.torch = FLOPWATCH_TORCH_VERSION;
  run.causal = options.causal;
  if (options.peak_tflops) run.peak_source = "peak_tflops";
  const auto rank = integer_from_environment("RANK");
  const auto world_size = integer_from_environment("WORLD_SIZE");
  if (rank && world_size && *rank >= 0 && *rank < *world_size) {
    run.rank = *rank;
    run.world_size = *world_size;
  }
  return run;
}

std::filesystem::path folder_of(const std::filesystem::path& output, const RunInfo& run) {
  return run.world_size > 1 ? output / ("rank" + std::to_string(run.rank)) : output;
}

}  // namespace flopwatch::detail
