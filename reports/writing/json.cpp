#include "reports/writing/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "reports/figure_table.h"

namespace flopwatch {
namespace detail {
namespace {

using Json = nlohmann::ordered_json;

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

template <typename T>
Json json_of(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::same_as<T, std::string>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? json_of(*value) : Json(nullptr);
  } else if constexpr (std::same_as<T, TimeCells>) {
    return Json::object_t(value.begin(), value.end());
  } else if constexpr (requires { value.begin(); }) {
    Json json = Json::array();
    for (const auto& item : value) json.push_back(json_of(item));
    return json;
  } else {
    Json json = Json::object();
    auto& members = json.get_ref<Json::object_t&>();
    members.reserve(40);  // Growing would copy them, as their keys are const.
    visit_fields(value, [&](const char* key, const auto& field) {
      members.emplace_back(key, json_of(field));
    });
    if constexpr (std::same_as<T, ModuleRecord>) {
      if (value.calls) json["calls"] = number(*value.calls);
    }
    return json;
  }
}

// Tools that sort the keys of an object would otherwise lose the order of the rows.
Json by_path(const std::vector<ModuleRecord>& modules) {
  Json json = Json::object();
  auto& members = json.get_ref<Json::object_t&>();
  members.reserve(modules.size());
  for (const ModuleRecord& module : modules) {
    members.emplace_back(module.path, json_of(module));
    members.back().second["index"] = members.size() - 1;
  }
  return json;
}

Json versioned() { return {{"schema_version", kSchemaVersion}}; }

}  // namespace

std::string header_line(const RunInfo& run) {
  Json json = versioned();
  json["run"] = json_of(run);
  return dump(json);
}

std::string step_line(const StepRecord& step) {
  Json json = json_of(step);
  for (const DeviceTimes& times : step.devices) json["devices"][times.device] = json_of(times);
  json["roots"] = by_path(step.roots);
  if (!step.parts.empty()) json["parts"] = by_path(step.parts);
  // Looking each name up would take time in the square of their number.
  auto& logged = (json["logged"] = Json::object()).get_ref<Json::object_t&>();
  logged.reserve(step.logged.size());
  for (const auto& [name, value] : step.logged)
    logged.emplace_back(name, std::isfinite(value) ? Json(value) : number(value));
  if (!step.blocks.empty()) json["blocks"] = by_path(step.blocks);
  return dump(json);
}

std::string merged_step_line(const StepRecord& step, int ranks) {
  Json json;
  for_each_key<StepRecord>([&](const Key& key, auto member) {
    if (key.is_in_job) json[key.name.data()] = json_of(step.*member);
  });
  json["ranks"] = ranks;
  return dump(json);
}

}  // namespace detail

std::string Comparison::to_json() const {
  detail::Json json = detail::versioned();
  json["variants"] = detail::json_of(variants);
  return detail::dump(json, 2) + "\n";
}

std::string Report::to_json() const {
  detail::Json json = detail::versioned();
  detail::Json fields = detail::json_of(*this);
  for (auto& [key, value] : fields.get_ref<detail::Json::object_t&>()) json[key] = std::move(value);
  return detail::dump(json, 2) + "\n";
}

}  // namespace flopwatch
