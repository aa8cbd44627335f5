#include "profiler/run_setup.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <c10/util/Exception.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <map>
#include <mutex>

#include "profiler/gpu/device.h"

namespace flopwatch::detail {
namespace {

std::optional<int> integer_from_environment(const char* name) {
  const char* text = std::getenv(name);
  int value = 0;
  return text && absl::SimpleAtoi(text, &value) ? std::optional(value) : std::nullopt;
}

// What the launcher has told all ranks of one job alike.
std::string launch_of_job() {
  std::string text;
  for (const char* name : {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT",
                           "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}) {
    const char* value = std::getenv(name);
    absl::StrAppend(&text, value ? value : "", ";");
  }
  // On a single node, torchrun's log folder tells its runs apart when nothing else does.
  const char* error_file = std::getenv("TORCHELASTIC_ERROR_FILE");
  if (error_file && integer_from_environment("GROUP_WORLD_SIZE") == 1) {
    text += std::filesystem::path(error_file).parent_path().parent_path();
  }
  return text;
}

// The same on all ranks of a run, which have no way to talk here.
std::string id_of(const Options& options, const RunInfo& run, const std::string& group_id) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, int> runs_by_folder;
  std::string text = absl::StrFormat("%d %a", getpid(), run.started_at);
  if (run.world_size > 1 && !options.output.empty()) {
    const std::scoped_lock lock(mutex);
    text = absl::StrCat(group_id.empty() ? launch_of_job() : group_id,
                        ++runs_by_folder[folder_of(options.output, run)]);
  }
  return absl::StrFormat("%016x", std::hash<std::string>()(text));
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
  TORCH_CHECK_VALUE(
      (!options.rank && !options.world_size) ||
          (options.rank >= 0 && options.rank < options.world_size),
      "flopwatch: give both rank and world_size, with a rank from 0 to world_size - 1");
  if (const auto peak = options.peak_tflops) {
    TORCH_CHECK_VALUE(std::isfinite(*peak) && *peak > 0,
                      "flopwatch: peak_tflops must be a positive number, not ", *peak);
  }
}

RunInfo describe_run(const Options& options, const std::string& group_id) {
  RunInfo run;
  run.flopwatch = FLOPWATCH_VERSION;
  run.torch = FLOPWATCH_TORCH_VERSION;
  run.causal = options.causal;
  if (options.peak_tflops) run.peak_source = "peak_tflops";
  const std::pair<std::optional<int>, std::optional<int>> sources[] = {
      {options.rank, options.world_size},
      {integer_from_environment("RANK"), integer_from_environment("WORLD_SIZE")},
      {integer_from_environment("SLURM_PROCID"), integer_from_environment("SLURM_STEP_NUM_TASKS")},
      {integer_from_environment("SLURM_PROCID"), integer_from_environment("SLURM_NTASKS")}};
  for (const auto& [rank, world_size] : sources) {
    if (!rank || !world_size || *rank < 0 || *rank >= *world_size) continue;
    std::tie(run.rank, run.world_size) = std::pair(*rank, *world_size);
    break;
  }
  run.started_at =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  run.id = id_of(options, run, group_id);
  return run;
}

std::filesystem::path folder_of(const std::filesystem::path& output, const RunInfo& run) {
  return run.world_size > 1 ? output / ("rank" + std::to_string(run.rank)) : output;
}

}  // namespace flopwatch::detail
