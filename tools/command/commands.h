// The subcommands of `flopwatch`. They throw c10::Error for bad input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace flopwatch::command {

struct BenchArguments {
  std::string model;
  int64_t steps = 10;
  int64_t batch = 1;
  std::string dtype = "float32";
  std::string device = "cpu";
  bool checkpoint = false;
  std::string output;
  std::string timer = "auto";
  std::optional<double> peak_tflops;
  // For a model file.
  std::vector<std::string> inputs;
  std::string flops;
};

void bench(const BenchArguments& arguments);
void count(const std::string& model, bool as_json);

}  // namespace flopwatch::command
