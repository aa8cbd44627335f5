#include "reports/reading/run_file.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <map>

#include "reports/figure_table.h"
#include "reports/figures.h"
#include "reports/reading/document_reader.h"
#include "reports/reading/given_peak.h"
#include "reports/reading/upgrade.h"

namespace flopwatch::detail {
namespace {

namespace dom = simdjson::dom;

class WrongField : public std::invalid_argument {
 public:
  WrongField(std::string_view name, std::string_view expected,
             std::optional<dom::element> found = std::nullopt)
      : std::invalid_argument(
            absl::StrCat("\"", std::string(name), "\" must be ", std::string(expected))),
        key(name),
        value(found ? simdjson::minify(*found) : "") {}

  std::string key;
  std::string value;
};

template <typename T>
T as(dom::element element, std::string_view key, std::string_view expected) {
  T value{};
  if (element.get(value) != simdjson::SUCCESS) throw WrongField(key, expected, element);
  return value;
}

double number_from(dom::element element, std::string_view key) {
  const auto value = as<double>(element, key, "a number");
  if (value < 0 || value > kLargestFigure) throw WrongField(key, "from 0 to 1e30", element);
  return value;
}

// Tools such as jq write a large count with an exponent.
template <typename Integer>
Integer count_from(dom::element element, std::string_view key) {
  if (int64_t exact = 0;
      element.get(exact) == simdjson::SUCCESS && exact >= 0 && std::in_range<Integer>(exact)) {
    return static_cast<Integer>(exact);
  }
  const double value = number_from(element, key);
  if (value != std::trunc(value) ||
      value >= static_cast<double>(std::numeric_limits<Integer>::max())) {
    throw WrongField(key, "a count", element);
  }
  return static_cast<Integer>(value);
}

template <typename T>
void read_field(dom::element element, std::string_view key, T& value);

template <typename Record>
void read_record(dom::object object, Record& record) {
  auto expected = object.begin();  // Searching for every key would take most of the time.
  const auto end = object.end();
  visit_fields(record, [&](std::string_view key, auto& field) {
    auto found = expected;
    if (found == end || !found.key_equals(key)) {
      for (found = object.begin(); found != end && !found.key_equals(key);) ++found;
      if (found == end) return;
    }
    read_field(found.value(), key, field);
    expected = ++found;
  });
}

template <typename T>
void read_field(dom::element element, std::string_view key, T& value) {
  if constexpr (std::same_as<T, bool>) {
    value = as<bool>(element, key, "true or false");
  } else if constexpr (std::integral<T>) {
    value = count_from<T>(element, key);
  } else if constexpr (std::same_as<T, double>) {
    value = number_from(element, key);
  } else if constexpr (std::same_as<T, std::string>) {
    value = as<std::string_view>(element, key, "a string");
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(value);
    const auto name = std::ranges::find(names, as<std::string_view>(element, key, "a string"));
    if (name == names.end())
      throw WrongField(key, absl::StrCat("a name such as \"", names[0], "\""), element);
    value = static_cast<T>(name - names.begin());
  } else if constexpr (IsOptional<T>) {
    value.reset();
    if (!element.is_null()) read_field(element, key, value.emplace());
  } else if constexpr (std::same_as<T, TimeCells>) {
    for (const auto [name, ms] : as<dom::object>(element, key, "an object"))
      value.emplace_back(name, number_from(ms, name));
  } else if constexpr (IsList<T>) {
    for (const dom::element item : as<dom::array>(element, key, "a list"))
      read_field(item, key, value.emplace_back());
  } else {
    read_record(as<dom::object>(element, key, "an object"), value);
  }
}

bool has(dom::object object, std::string_view key) {
  return object[key].error() == simdjson::SUCCESS;
}

void read_modules_by_path(dom::object step, std::string_view key,
                          std::vector<ModuleRecord>& modules) {
  if (!has(step, key)) return;
  std::multimap<int64_t, ModuleRecord> by_index;
  for (const auto entry : as<dom::object>(step[key].value(), key, "an object")) {
    const auto row = as<dom::object>(entry.value, entry.key, "an object");
    const int64_t index =
        has(row, "index") ? count_from<int64_t>(row["index"].value(), "index") : 0;
    ModuleRecord& module = by_index.emplace(index, ModuleRecord{})->second;
    read_record(row, module);
    module.path = entry.key;
  }
  for (auto& [index, module] : by_index) modules.push_back(std::move(module));
}

// Only what tells which models ran, as reading whole rows would double the time.
void read_models_briefly(dom::object step, std::string_view key,
                         std::vector<ModuleRecord>& models) {
  if (!has(step, key)) return;
  for (const auto entry : as<dom::object>(step[key].value(), key, "an object")) {
    ModuleRecord& model = models.emplace_back();
    model.path = entry.key;
    for (const auto field : as<dom::object>(entry.value, entry.key, "an object")) {
      if (field.key == "type") read_field(field.value, field.key, model.type);
      if (field.key == "forward_flops") read_field(field.value, field.key, model.forward_flops);
    }
  }
}

Report report_from(dom::object object) {
  constexpr int kMaxRanks = 1U << 18U;
  if (!has(object, "schema_version") || !has(object, "run")) {
    throw std::invalid_argument(
        R"(this is no file of flopwatch: it lacks "schema_version" or "run")");
  }
  const int version = count_from<int>(object["schema_version"].value(), "schema_version");
  if (version > kSchemaVersion) {
    throw std::invalid_argument(absl::StrCat("its schema_version is ", version,
                                             ", and this flopwatch reads up to ", kSchemaVersion,
                                             "; upgrade it"));
  }
  Report report;
  read_record(object, report);
  upgrade(object, report);
  if (report.run.world_size > kMaxRanks) throw WrongField("world_size", "at most 262144");
  if (report.run.rank >= report.run.world_size) throw WrongField("rank", "below world_size");
  int deepest = 0;
  for (const ModuleRecord& module : report.modules) {
    if (module.depth > deepest)
      throw WrongField("depth", "at most one more than that of the module before");
    deepest = module.depth + 1;
  }
  return report;
}

StepRecord step_from(dom::object object, bool with_modules) {
  if (!has(object, "step") || !has(object, "status")) {
    throw std::invalid_argument(has(object, "run")
                                    ? "another run starts here"
                                    : R"(this is no step: it lacks "step" or "status")");
  }
  StepRecord step;
  read_record(object, step);
  const auto read_models = with_modules ? read_modules_by_path : read_models_briefly;
  read_models(object, "roots", step.roots);
  read_models(object, "parts", step.parts);
  if (with_modules) read_modules_by_path(object, "blocks", step.blocks);
  upgrade(object, step);
  return step;
}

}  // namespace

RunFile::RunFile(const std::filesystem::path& path, std::optional<double> peak_tflops)
    : reader_(std::make_unique<DocumentReader>(path)), peak_tflops_(peak_tflops) {
  const auto first = reader_->next();
  if (!first) reader_->fail("the file is empty");
  is_report_ = has(*first, "summary");
  try {
    report_ = report_from(*first);
  } catch (const WrongField& error) {
    reader_->fail_at_member(error.key, error.value, error.what());
  } catch (const std::invalid_argument& error) {
    reader_->fail(error.what());
  }
  if (peak_tflops_ && report_.job) {
    reader_->fail(
        "this report's ranks are merged already, so it cannot take another peak; give the run's "
        "folder");
  }
  if (peak_tflops_) apply_peak(*peak_tflops_, report_);
  if (is_report_ && (reader_->next() || reader_->note())) reader_->fail("more follows the report");
}

RunFile::~RunFile() = default;

void RunFile::rest() { reader_->rest(); }

const std::optional<std::string>& RunFile::note() const { return reader_->note(); }

std::optional<StepRecord> RunFile::next_step(bool with_modules) {
  std::optional<StepRecord> step;
  const auto object = reader_->next();
  if (!object) return step;
  try {
    step = step_from(*object, with_modules);
  } catch (const WrongField& error) {
    reader_->fail_at_member(error.key, error.value, error.what());
  } catch (const std::invalid_argument& error) {
    reader_->fail(error.what());
  }
  if (peak_tflops_) apply_peak(*peak_tflops_, *step);
  if (step->step <= last_step_)
    reader_->fail(absl::StrCat("step ", step->step, " follows step ", last_step_));
  last_step_ = step->step;
  return step;
}

Report parse_report(const std::string& json) {
  dom::parser parser;
  return report_from(parser.parse(json).get_object().value());
}

std::optional<StepRecord> parse_step(const std::string& line) {
  dom::parser parser;
  dom::object object;
  if (parser.parse(line).get(object) != simdjson::SUCCESS)
    throw std::invalid_argument("this is no whole JSON object");
  if (has(object, "run") && !has(object, "step")) return std::nullopt;
  return step_from(object, /*with_modules=*/false);
}

}  // namespace flopwatch::detail
