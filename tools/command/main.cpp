#include <dlfcn.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "reports/commands.h"
#include "tools/command/torch_commands.h"

namespace {

constexpr int kBadInput = 2;
constexpr int kMost = 1'000'000'000;

namespace command = flopwatch::command;

const command::TorchCommands& with_torch() {
  void* const library = dlopen(FLOPWATCH_TORCH_COMMANDS, RTLD_LAZY | RTLD_GLOBAL);
  void* const entry = library ? dlsym(library, "flopwatch_torch_commands") : nullptr;
  if (!entry) {
    throw std::runtime_error(std::string(dlerror()) +
                             "; if torch has moved or changed, build again: make clean demo");
  }
  return *reinterpret_cast<decltype(&command::flopwatch_torch_commands)>(entry)();
}

void add_model_options(CLI::App& app, command::ModelArguments& arguments) {
  app.add_option("MODEL", arguments.model,
                 "dit-{s,b,l,xl}-{2,4,8}, wan-1.3b, wan-5b, wan-14b or wan-tiny; or a TorchScript "
                 "file, or for bench a .pt2 package")
      ->required();
  app.add_option("--batch", arguments.batch, "Samples per step: 1, or what --input says")
      ->check(CLI::Range(1, kMost));
  app.add_option("--dtype", arguments.dtype, "float32 (the default), bfloat16, float16 or float64");
  app.add_option("--input", arguments.inputs, "One for each input of a file: 2x77, or 2x77:int64")
      ->type_name("SHAPE")
      ->allow_extra_args(false);
}

int run(int argc, char** argv) {
  CLI::App app("FLOPs and throughput of PyTorch training", "flopwatch");
  app.set_version_flag("--version", FLOPWATCH_VERSION);
  app.require_subcommand(0, 1);
  app.footer("`flopwatch run`, which profiles a script, is in the Python package.");

  command::BenchArguments bench;
  CLI::App* sub = app.add_subcommand(
      "bench", "Profile a reference model's training, or a model file's forward");
  add_model_options(*sub, bench);
  sub->add_option("--steps", bench.steps, "Steps after the warm-up")
      ->check(CLI::Range(1, kMost))
      ->capture_default_str();
  sub->add_option("--device", bench.device, "cpu, cuda, cuda:1, ...")->capture_default_str();
  sub->add_flag("--checkpoint", bench.checkpoint, "Recompute each block in backward");
  sub->add_option("--output", bench.output, "Folder for the JSON and CSV files")->type_name("DIR");
  sub->add_option("--timer", bench.timer, "auto, cupti, events or host")->capture_default_str();
  sub->add_option("--peak-tflops", bench.peak_tflops, "The device's peak, for MFU");
  sub->add_option("--peak-gbs", bench.peak_gbs, "The device's memory bandwidth, in GB/s");
  sub->add_option("--flops", bench.flops,
                  "For a file that hides its ops: the eager model's count, as JSON")
      ->type_name("FILE");
  sub->callback([&] { with_torch().bench(bench); });

  command::ModelArguments model;
  bool as_json = false;
  sub = app.add_subcommand("count",
                           "Count a reference model's training, or a TorchScript file's forward");
  add_model_options(*sub, model);
  sub->add_flag("--json", as_json, "Print the report as JSON");
  sub->callback([&] { with_torch().count(model, as_json); });

  std::string path;
  std::string format = "text";
  sub = app.add_subcommand("report", "Show a stored run, with its ranks merged");
  sub->add_option("DIR", path, "A run's folder, or one of its JSON files")->required();
  sub->add_option("--format", format)
      ->check(CLI::IsMember({"text", "json", "csv", "html"}))
      ->capture_default_str();
  sub->callback([&] { flopwatch::detail::print_report(path, format); });

  std::string later_path;
  std::optional<double> fail_above;
  bool has_regressed = false;
  sub = app.add_subcommand("diff", "Show what has changed from one run to another");
  sub->add_option("A", path)->required();
  sub->add_option("B", later_path)->required();
  sub->add_option("--fail-above", fail_above, "Exit with 1 if a step is so much slower")
      ->type_name("PERCENT");
  sub->callback(
      [&] { has_regressed = flopwatch::detail::print_diff(path, later_path, fail_above); });

  command::DoctorArguments doctor;
  sub = app.add_subcommand("doctor", "Show versions, the device, its peak, and which timers work");
  sub->add_option("--device", doctor.device, "By default the first GPU, or else the CPU");
  sub->add_flag("--measure", doctor.measure, "Time a large matrix product, to use as the peak");
  sub->callback([&] { with_torch().doctor(doctor); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (!app.get_subcommands().empty()) return has_regressed ? 1 : 0;
  std::cerr << app.help();
  return kBadInput;
}

int fail(std::string_view message) {
  std::cerr << (message.starts_with("flopwatch: ") ? "" : "flopwatch: ") << message << '\n';
  return kBadInput;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}
