// Writes docs/schema.json and the tables of keys in docs/files.md, from the lists of keys.
//
//   flopwatch_describe_files DOCS           writes them
//   flopwatch_describe_files DOCS --check   fails unless they are current
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "reports/figure_table.h"

namespace flopwatch::detail {
namespace {

using Json = nlohmann::ordered_json;

Json reference(const std::string& name) { return {{"$ref", "#/$defs/" + name}}; }

template <typename Record>
Json object_schema();

template <typename T>
Json schema_of(const Key& key) {
  if constexpr (IsOptional<T>) {
    Json schema = schema_of<typename T::value_type>(key);
    if (schema.contains("enum")) schema["enum"].push_back(nullptr);
    if (schema.contains("type")) schema["type"] = Json::array({schema["type"], "null"});
    return schema;
  } else if constexpr (std::same_as<T, bool>) {
    return {{"type", "boolean"}};
  } else if constexpr (std::is_arithmetic_v<T>) {
    return {{"type", std::integral<T> ? "integer" : "number"}, {"minimum", 0}};
  } else if constexpr (std::is_enum_v<T>) {
    return {{"enum", names_of(T{})}};
  } else if constexpr (std::same_as<T, std::string>) {
    if (!key.values) return {{"type", "string"}};
    return {{"enum", std::vector<std::string>(absl::StrSplit(key.values, ','))}};
  } else if constexpr (std::same_as<T, TimeCells>) {
    return {{"type", "object"}, {"additionalProperties", schema_of<double>(key)}};
  } else if constexpr (IsList<T>) {
    return {{"type", "array"}, {"items", schema_of<typename T::value_type>(key)}};
  } else if constexpr (std::same_as<T, ModuleRecord>) {
    return reference("module");
  } else if constexpr (std::same_as<T, Summary>) {
    return reference("summary");
  } else if constexpr (std::same_as<T, StepKind>) {
    return {{"allOf", Json::array({reference("summary")})},
            {"properties", {{"kind", schema_of<std::string>(key)}}}};
  } else if constexpr (std::same_as<T, RunInfo>) {
    return reference("run");
  } else {
    return object_schema<T>();
  }
}

template <typename Record>
Json object_schema() {
  Json schema = {{"type", "object"}, {"required", Json::array()}};
  for_each_key<Record>([&]<typename T, typename Owner>(const Key& key, T Owner::* /*member*/) {
    if (key.release == 1) schema["required"].push_back(key.name);
    schema["properties"][key.c_name()] = schema_of<T>(key);
  });
  return schema;
}

Json whole_schema() {
  const auto by_name = [](const Json& entry) {
    return Json{{"type", "object"}, {"additionalProperties", entry}};
  };
  Json module = object_schema<ModuleRecord>();
  module["properties"]["index"] = schema_of<int>("index");
  Json step = object_schema<StepRecord>();
  for (const char* name : {"roots", "logged"}) step["required"].push_back(name);
  step["properties"]["devices"] = by_name(object_schema<DeviceTimes>());
  for (const char* name : {"roots", "parts", "blocks"})
    step["properties"][name] = by_name(reference("module"));
  step["properties"]["logged"] =
      by_name(Json::parse(R"({"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]})"));
  Json report = object_schema<Report>();
  report["allOf"] = Json::array({reference("header")});
  const Json header = {
      {"type", "object"},
      {"required", Json::array({"schema_version", "run"})},
      {"properties", {{"schema_version", {{"const", kSchemaVersion}}}, {"run", reference("run")}}}};
  return {
      {"$schema", "https://json-schema.org/draft/2020-12/schema"},
      {"title", absl::StrCat("flopwatch's files, schema_version ", kSchemaVersion)},
      {"description", "A report.json, or one line of a steps.jsonl. Later versions may add keys."},
      {"if", {{"required", Json::array({"summary"})}}},
      {"then", reference("report")},
      {"else", {{"anyOf", Json::array({reference("header"), reference("step")})}}},
      {"$defs",
       {{"run", object_schema<RunInfo>()},
        {"header", header},
        {"module", module},
        {"step", step},
        {"summary", object_schema<Summary>()},
        {"report", report}}}};
}

// A short object stays on one line.
std::string text_of(const Json& schema, const std::string& indent = "") {
  std::string flat = schema.dump();
  if (!schema.is_object() || flat.size() < 100) return flat;
  std::vector<std::string> lines;
  for (const auto& [key, value] : schema.items())
    lines.push_back(absl::StrCat(indent, "  \"", key, "\": ", text_of(value, indent + "  ")));
  return absl::StrCat("{\n", absl::StrJoin(lines, ",\n"), "\n", indent, "}");
}

std::string as_code(std::string_view name) { return absl::StrCat("`", std::string(name), "`"); }

// The keys in a value of this type, or the names that it may have.
template <typename T>
std::string contents_of(const Key& key) {
  std::vector<std::string> names;
  if constexpr (std::same_as<T, TimeCells>) {
    return "";
  } else if constexpr (IsOptional<T> || IsList<T>) {
    return contents_of<typename T::value_type>(key);
  } else if constexpr (std::is_enum_v<T>) {
    for (const char* name : names_of(T{})) names.push_back(as_code(name));
  } else if constexpr (HasKeys<T> && !std::derived_from<T, Figures>) {
    for_each_key<T>([&](const Key& inner, auto /*member*/) {
      names.push_back(as_code(inner.name) +
                      (*inner.help ? absl::StrCat(" (", inner.help, ")") : ""));
    });
    return absl::StrCat("Keys: ", absl::StrJoin(names, ", "), ".");
  } else if (key.values) {
    for (const auto name : absl::StrSplit(key.values, ','))
      names.push_back(as_code(std::string(name)));
  }
  return names.empty() ? "" : absl::StrCat("One of ", absl::StrJoin(names, ", "), ".");
}

template <typename T>
std::string meaning_of(const Key& key) {
  const std::string contents = contents_of<T>(key);
  return absl::StrCat(key.help, *key.help && !contents.empty() ? " " : "", contents);
}

std::string table_of_report() {
  std::string table =
      absl::StrCat("| Key | Content |\n|---|---|\n| `schema_version` | ", kSchemaVersion, " |\n");
  for_each_key<Report>([&]<typename T>(const Key& key, T Report::* /*member*/) {
    absl::StrAppend(&table, "| ", as_code(key.name), " | ", meaning_of<T>(key), " |\n");
  });
  return table;
}

// A key without a help of its own shares the row of the one before.
std::string table_of_figures() {
  std::vector<std::array<std::string, 3>> rows;
  list_figures(
      [&]<typename T, typename Owner>(const Key& key, T Owner::* /*member*/, auto /*term*/) {
        std::vector<const char*> holders;
        if (std::derived_from<StepRecord, Owner>)
          holders.push_back(key.is_detail ? "detailed step" : "step");
        if (std::derived_from<Summary, Owner>) holders.push_back("summary");
        if (std::same_as<StepKind, Owner>) holders.push_back("kind");
        if (std::derived_from<ModuleRecord, Owner>)
          holders.push_back(key.is_detail && holders.empty() ? "module, from detailed steps"
                                                             : "module");
        const std::string where = absl::StrJoin(holders, ", ");
        const std::string meaning = meaning_of<T>(key);
        if (meaning.empty() && rows.back()[1] == where) {
          rows.back()[0] += ", " + as_code(key.name);
        } else {
          rows.push_back({as_code(key.name), where, meaning});
        }
      });
  std::string table = "| Key | In | Meaning |\n|---|---|---|\n";
  for (const auto& row : rows) absl::StrAppend(&table, "| ", absl::StrJoin(row, " | "), " |\n");
  return table;
}

std::string text_in(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

void replace_table(const std::string& heading, const std::string& table, std::string& page) {
  const size_t start = page.find("\n|", page.find("\n" + heading + "\n"));
  if (start == std::string::npos) throw std::runtime_error("no table follows " + heading);
  page.replace(start + 1, page.find("\n\n", start) - start, table);
}

int describe_files(const std::string& docs, bool only_checks) {
  std::string page = text_in(docs + "/files.md");
  replace_table("## report.json", table_of_report(), page);
  replace_table("## The figures", table_of_figures(), page);
  for (const auto& [path, text] :
       {std::pair(docs + "/files.md", page),
        std::pair(docs + "/schema.json", text_of(whole_schema()) + "\n")}) {
    if (text_in(path) == text) continue;
    if (only_checks) throw std::runtime_error(path + " is not current: run without --check");
    if (!(std::ofstream(path) << text << std::flush))
      throw std::runtime_error("cannot write " + path);
  }
  return 0;
}

}  // namespace
}  // namespace flopwatch::detail

int main(int count, char** arguments) try {
  const bool only_checks = count == 3 && std::string_view(arguments[2]) == "--check";
  if (count != 2 && !only_checks) throw std::runtime_error("the arguments are DOCS [--check]");
  return flopwatch::detail::describe_files(arguments[1], only_checks);
} catch (const std::exception& error) {
  std::cerr << "flopwatch_describe_files: " << error.what() << '\n';
  return 1;
}
