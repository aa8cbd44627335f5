#include "reports/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "flopwatch/comparison.h"

namespace flopwatch {
namespace detail {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

// Names come from users, and need not be valid UTF-8.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// Whole numbers are written as integers, which readers can count and index with.
Json number(double value) {
  constexpr double kExactIntegers = 9e15;
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  const bool is_whole = value == std::trunc(value) && std::abs(value) < kExactIntegers;
  return is_whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

void add_figures(Json& json, const Figures& figures) {
  json["forward_flops"] = figures.forward_flops;
  json["backward_flops"] = figures.backward_flops;
  json["recompute_flops"] = or_null(figures.recompute_flops);
  json["forward_ms"] = or_null(figures.forward_ms);
  json["backward_ms"] = or_null(figures.backward_ms);
  json["recompute_ms"] = or_null(figures.recompute_ms);
  json["tflops_3x"] = or_null(figures.tflops_3x);
  json["tflops_model"] = or_null(figures.tflops_model);
  json["tflops_hardware"] = or_null(figures.tflops_hardware);
  json["mfu"] = or_null(figures.mfu);
  json["hfu"] = or_null(figures.hfu);
  json["flops_by_kind"] = {{"matmul", figures.flops_by_kind.matmul},
                           {"convolution", figures.flops_by_kind.convolution},
                           {"attention", figures.flops_by_kind.attention}};
  json["elementwise_flops"] = or_null(figures.elementwise_flops);
  json["busy_ms"] = or_null(figures.busy_ms);
}

void add_gpu_use(Json& json, const GpuUse& use) {
  json["idle_ms"] = or_null(use.idle_ms);
  json["communication_ms"] = or_null(use.communication_ms);
  json["exposed_communication_ms"] = or_null(use.exposed_communication_ms);
  json["peak_memory_bytes"] = or_null(use.peak_memory_bytes);
  json["peak_memory_source"] = or_null(use.peak_memory_source);
  json["missing_records"] = or_null(use.missing_records);
  json["late_records"] = or_null(use.late_records);
}

void add_throughput(Json& json, const Throughput& throughput) {
  json["tokens"] = or_null(throughput.tokens);
  json["samples"] = or_null(throughput.samples);
  json["tokens_per_s"] = or_null(throughput.tokens_per_s);
  json["samples_per_s"] = or_null(throughput.samples_per_s);
}

Json json_of(const ModuleRecord& module) {
  Json json = {{"path", module.path},
               {"type", module.type},
               {"is_block", module.is_block},
               {"parameters", module.parameters},
               {"calls", module.calls ? number(*module.calls) : Json(nullptr)},
               {"attribution", module.attribution == Attribution::scope ? "scope" : "weights"}};
  add_figures(json, module);
  json["depth"] = module.depth;
  json["execution"] = module.execution ? Json(name_of(*module.execution)) : Json(nullptr);
  return json;
}

Json by_path(const std::vector<ModuleRecord>& modules) {
  Json json = Json::object();
  for (const ModuleRecord& module : modules) json[module.path] = json_of(module);
  return json;
}

Json json_of(const Summary& summary) {
  Json json = {{"steps", summary.steps},
               {"compile_steps", summary.compile_steps},
               {"failed_steps", summary.failed_steps},
               {"time_ms", or_null(summary.time_ms)},
               {"gap_ms", or_null(summary.gap_ms)},
               {"flops_source", summary.flops_source},
               {"time_stats_ms", nullptr}};
  if (const auto& stats = summary.time_stats_ms) {
    json["time_stats_ms"] = {{"std", stats->std},
                             {"min", stats->min},
                             {"p50", stats->p50},
                             {"p95", stats->p95},
                             {"max", stats->max}};
  }
  add_figures(json, summary);
  add_gpu_use(json, summary);
  add_throughput(json, summary);
  json["compile_ms"] = summary.compile_ms;
  return json;
}

Json header_of(const RunInfo& run) {
  return {{"schema_version", kSchemaVersion},
          {"run",
           {{"flopwatch", run.flopwatch},
            {"torch", run.torch},
            {"device", run.device},
            {"timer", or_null(run.timer)},
            {"rank", run.rank},
            {"world_size", run.world_size},
            {"peak_source", or_null(run.peak_source)},
            {"causal", run.causal},
            {"device_name", or_null(run.device_name)},
            {"timer_reason", or_null(run.timer_reason)}}}};
}

}  // namespace

std::string_view name_of(Status status) {
  switch (status) {
    case Status::ok:
      return "ok";
    case Status::warmup:
      return "warmup";
    case Status::compile:
      return "compile";
    case Status::failed:
      return "failed";
  }
  return "";
}

std::string_view name_of(Execution execution) {
  if (execution == Execution::not_run) return "not_run";
  return execution == Execution::compiled ? "compiled" : "eager";
}

Figures read_summary_flops(std::istream& report) {
  const Json json = Json::parse(report);
  if (json.at("schema_version").get<int>() > kSchemaVersion) {
    throw std::runtime_error("it is from a newer version");
  }
  const auto count = [](const Json& object, const std::string& key) {
    const Json& value = object.at(key);
    if (!value.is_number_integer() || value.get<int64_t>() < 0) {
      throw std::runtime_error(key + " is not a count");
    }
    return value.get<int64_t>();
  };
  const Json& summary = json.at("summary");
  Figures figures;
  figures.forward_flops = count(summary, "forward_flops");
  figures.backward_flops = count(summary, "backward_flops");
  const Json& kinds = summary.at("flops_by_kind");
  figures.flops_by_kind = {count(kinds, "matmul"), count(kinds, "convolution"),
                           count(kinds, "attention")};
  return figures;
}

std::string header_line(const RunInfo& run) { return dump(header_of(run)); }

std::string step_line(const StepRecord& step) {
  Json json = {{"step", step.step},
               {"status", name_of(step.status)},
               {"time_ms", or_null(step.time_ms)},
               {"gap_ms", or_null(step.gap_ms)},
               {"flops_source", step.flops_source}};
  add_figures(json, step);
  add_gpu_use(json, step);
  add_throughput(json, step);
  json["timer"] = or_null(step.timer);
  json["compile_ms"] = step.compile_ms;
  for (const DeviceTimes& times : step.devices) {
    json["devices"][times.device] = {{"busy_ms", times.busy_ms},
                                     {"idle_ms", times.idle_ms},
                                     {"communication_ms", times.communication_ms},
                                     {"exposed_communication_ms", times.exposed_communication_ms}};
  }
  json["roots"] = by_path(step.roots);
  json["logged"] = Json::object();
  for (const auto& [name, value] : step.logged) {
    json["logged"][name] = std::isfinite(value) ? Json(value) : number(value);
  }
  if (!step.blocks.empty()) json["blocks"] = by_path(step.blocks);
  return dump(json);
}

}  // namespace detail

std::string Comparison::to_json() const {
  using detail::or_null;
  detail::Json rows = detail::Json::array();
  for (const VariantResult& variant : variants) {
    rows.push_back({{"name", variant.name},
                    {"error", or_null(variant.error)},
                    {"steps", variant.steps},
                    {"first_call_ms", or_null(variant.first_call_ms)},
                    {"time_ms", or_null(variant.time_ms)},
                    {"std_ms", or_null(variant.std_ms)},
                    {"tflops_3x", or_null(variant.tflops_3x)},
                    {"tflops_model", or_null(variant.tflops_model)},
                    {"mfu", or_null(variant.mfu)},
                    {"flops_source", variant.flops_source},
                    {"speedup", or_null(variant.speedup)},
                    {"speedup_low", or_null(variant.speedup_low)},
                    {"speedup_high", or_null(variant.speedup_high)},
                    {"is_significant", or_null(variant.is_significant)},
                    {"break_even_steps", or_null(variant.break_even_steps)},
                    {"output_error", or_null(variant.output_error)},
                    {"outputs_agree", or_null(variant.outputs_agree)}});
  }
  return detail::dump({{"schema_version", detail::kSchemaVersion}, {"variants", rows}}, 2) + "\n";
}

std::string Report::to_json() const {
  using detail::Json;
  Json json = detail::header_of(run);
  json["summary"] = detail::json_of(summary);
  json["modules"] = Json::array();
  for (const ModuleRecord& record : modules) json["modules"].push_back(detail::json_of(record));
  json["uncounted"] = Json::array();
  for (const auto& [op, calls] : uncounted)
    json["uncounted"].push_back({{"op", op}, {"calls", calls}});
  json["warnings"] = Json::array();
  for (const auto& [code, message] : warnings) {
    json["warnings"].push_back({{"code", code}, {"message", message}});
  }
  return detail::dump(json, 2) + "\n";
}

}  // namespace flopwatch
