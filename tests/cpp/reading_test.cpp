// Files as people pass them around, and as a crash leaves them.
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>
#include <random>

#include "reports/analysis/diff.h"
#include "reports/html/page.h"
#include "reports/writing/csv.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

// A run of each schema_version is kept there as it was written, and must never be edited.
fs::path version_1() { return fs::path(FLOPWATCH_TEST_DATA) / "schema-1"; }

std::string stored(const char* name) {
  std::ifstream file(version_1() / "rank0" / name);
  return {std::istreambuf_iterator<char>(file), {}};
}

Report report_in(const std::string& text) {
  const ScratchFolder folder;
  write_file(folder.path / "a file", text);
  return read(folder.path / "a file").report;
}

std::string error_in(const std::string& text) {
  try {
    report_in(text);
  } catch (const detail::BadFile& error) {
    return error.what();
  }
  return "no error";
}

// Each of its two ranks ran three blocks of 5 tokens and width 8, in a warm-up and three steps.
constexpr int64_t kBlock = (2 * (2 * 5 * 8 * 16)) + (2 * (2 * 5 * 5 * 16));

TEST(Reading, OpensARunOfSchemaVersion1) {
  const Report job = read(version_1()).report;
  EXPECT_EQ(job.summary.steps, 3);
  EXPECT_EQ(job.summary.backward_flops, 2 * 3 * 2 * kBlock);
  EXPECT_EQ(job.module("dit.blocks.2.up").forward_flops, 2 * (2 * 5 * 8 * 16));
  for (const char* name : {"report.json", "steps.jsonl"}) {
    const Summary summary = report_in(stored(name)).summary;
    EXPECT_EQ(summary.detailed_steps, 3) << name;
    EXPECT_TRUE(summary.unexplained_gap_ms && !summary.overhead) << name;
  }
  // Nothing that the file holds is lost or changed.
  const auto before = nlohmann::json::parse(stored("report.json")).flatten();
  const auto after = nlohmann::json::parse(read(version_1() / "rank0").report.to_json()).flatten();
  for (const auto& [key, value] : before.items()) {
    if (key.starts_with("/findings")) continue;  // They are made anew.
    EXPECT_EQ(after.at(key), value) << key;
  }
}

TEST(Reading, RebuildsAReportFromTheStepsAlone) {
  const Report whole = report_in(stored("report.json"));
  const Report rebuilt = report_in(stored("steps.jsonl"));
  EXPECT_EQ(rebuilt.summary.forward_flops, 3 * kBlock);
  EXPECT_EQ(rebuilt.module("dit.blocks.1").backward_flops, 2 * kBlock);
  EXPECT_NEAR(rebuilt.summary.tflops_3x.value() / whole.summary.tflops_3x.value(), 1, 1e-12);
  EXPECT_NEAR(rebuilt.module("dit").backward_ms.value(), whole.module("dit").backward_ms.value(),
              1e-9);
}

TEST(Reading, GivesTheRowsOfAnOlderFileTheSourceOfTheirStep) {
  const auto made_incomplete = [](const char* name) {
    return absl::StrReplaceAll(stored(name), {{"observed", "incomplete"}});
  };
  for (const char* name : {"report.json", "steps.jsonl"}) {
    EXPECT_EQ(report_in(stored(name)).module("dit").flops_source, "observed") << name;
    EXPECT_EQ(report_in(made_incomplete(name)).module("dit").flops_source, "incomplete") << name;
  }
  auto with_group = nlohmann::json::parse(made_incomplete("report.json"));
  with_group["groups"][0]["steps"] = 3;
  EXPECT_EQ(report_in(with_group.dump()).groups.at(0).flops_source, "incomplete");
}

TEST(Reading, KeepsARowCompleteInAnIncompleteStep) {
  StepRecord step = scripted_step(1, 10);
  step.flops_source = "incomplete";
  step.roots.emplace_back().path = "vae";
  const Report rebuilt = report_in(detail::header_line({}) + "\n" + detail::step_line(step));
  EXPECT_EQ(rebuilt.summary.flops_source, "incomplete");
  EXPECT_EQ(rebuilt.module("vae").flops_source, "observed");
  EXPECT_EQ(report_in(rebuilt.to_json()).module("vae").flops_source, "observed");
}

TEST(Reading, TakesFilesAsPeoplePassThemAround) {
  for (const char* name : {"report.json", "steps.jsonl"}) {
    const std::string text = stored(name);
    const auto indented = [&](int indent) {
      std::string result;
      std::istringstream objects(text);
      for (nlohmann::json object; objects >> std::ws && !objects.eof();) {
        objects >> object;  // This also sorts the keys.
        object["from_the_future"] = {{"{", "}\\\""}};
        result += object.dump(indent) + "\n";
      }
      return result;
    };
    const auto facts_of = [](const Report& report) {
      return std::tuple(report.summary.steps, report.summary.time_ms, report.summary.forward_flops,
                        report.modules.size());
    };
    for (const std::string& variant :
         {"\xEF\xBB\xBF" + text, absl::StrReplaceAll(text, {{"\n", "\r\n"}}),
          "\n" + absl::StrReplaceAll(text, {{"\n", "\n \n"}}), text.substr(0, text.size() - 1),
          indented(-1), indented(4)}) {
      EXPECT_EQ(facts_of(report_in(variant)), facts_of(report_in(text)))
          << name << variant.substr(0, 40);
    }
  }
}

TEST(Reading, KeepsTheOrderOfRowsWhoseKeysHaveBeenSorted) {
  StepRecord step = scripted_step(1, 10);
  std::vector<std::string> paths = {"vae", "dit"};
  for (const std::string& path : paths) step.roots.emplace_back().path = path;
  for (int i = 0; i < 12; ++i)
    step.blocks.emplace_back().path = paths.emplace_back("dit.blocks." + std::to_string(i));
  const auto paths_in = [](const nlohmann::json& line) {
    std::vector<std::string> found;
    for (const ModuleRecord& row : report_in(detail::header_line({}) + "\n" + line.dump()).modules)
      found.push_back(row.path);
    return found;
  };
  nlohmann::json sorted = nlohmann::json::parse(detail::step_line(step));
  EXPECT_EQ(paths_in(sorted), paths);
  // The lines of the first release had no index.
  for (auto& block : sorted["blocks"]) block.erase("index");
  EXPECT_EQ(paths_in(sorted), paths);
}

TEST(Reading, SkipsATornLastLineWithANote) {
  const std::string text = stored("steps.jsonl");
  for (const std::string& torn : {text.substr(0, text.size() - 30),
                                  text.substr(0, text.size() - 30) + std::string(99, '\0')}) {
    const Report report = report_in(torn);
    EXPECT_EQ(report.summary.steps, 2);
    EXPECT_TRUE(has_text(message_of(report, "torn_line"), "in the middle of line 5"));
  }
}

TEST(Reading, NamesTheFileTheLineAndTheCause) {
  const std::string steps = stored("steps.jsonl");
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(steps, {{from, to}});
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "a file, line 1: the file is empty"},
      {"step,status\n1,ok\n", "line 1: this is no JSON object"},
      {R"({"name": "package"})", "line 1: this is no file of flopwatch"},
      {"\xFF\xFE{", "UTF-16"},
      {with(R"("schema_version":1)", R"("schema_version":2)"), "schema_version is 2"},
      {with(R"("step":2,)", R"("step":2)"), "line 3: syntax error"},
      {with(R"("step":3,)", R"("step":-3,)"), R"(line 4: "step" must be from 0)"},
      {with(R"("step":3,)", R"("step":2,)"), "line 4: step 2 follows step 2"},
      {with(R"("warmup")", R"("\u001b[2J")"), R"(line 2: "status" must be a name)"},
      {"{\n\"schema_version\": 1,\n\"run\": {\n\"rank\": \"first\"}}", R"(line 4: "rank" must be)"},
      {steps + steps, "line 6: another run starts here"},
      {"{\n  \"run\": {\n    \"rank\": oops\n  }\n}\n", "line 3: syntax error"},
      {stored("report.json").substr(0, 400), ": syntax error while parsing"},
      {"{\"a\":" + std::string(100'000, '[') + std::string(100'000, ']') + "}",
       "nested over 32 deep"},
      {std::string(65U << 20U, 'x'), "longer than 64 MiB"},
  };
  for (const auto& [text, cause] : cases) EXPECT_TRUE(has_text(error_in(text), cause));
}

std::string damaged(std::string text, std::mt19937& random) {
  constexpr const char* kPieces[] = {"{",
                                     "}",
                                     "[",
                                     "]",
                                     "\"",
                                     ",",
                                     "\n",
                                     "null",
                                     "-1",
                                     "0",
                                     "1e308",
                                     "1e-320",
                                     "1e29",
                                     "9223372036854775807",
                                     "true",
                                     "\"\"",
                                     "\"<b>\\u001b\"",
                                     "\xFF",
                                     "[]",
                                     "{}",
                                     "300"};
  for (size_t edits = 1 + (random() % 4); edits > 0; --edits) {
    size_t at = random() % (text.size() + 1);
    size_t length = random() % 20;
    if (random() % 8 > 0) {  // A whole value, so that the file stays JSON.
      at = std::min(text.find(':', at), text.size() - 1) + 1;
      length = text.find_first_of(",}\n", at) - at;
    }
    text.replace(std::min(at, text.size()), length, kPieces[random() % std::size(kPieces)]);
    if (text.empty()) break;
  }
  return text;
}

// Set FLOPWATCH_FUZZ_RUNS for a longer run.
TEST(Reading, EitherReadsADamagedRunOrRefusesIt) {
  const char* wanted = std::getenv("FLOPWATCH_FUZZ_RUNS");
  const ScratchFolder folder;
  fs::copy(version_1(), folder.path, fs::copy_options::recursive);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const int runs = wanted ? std::stoi(wanted) : 600;
  int refused = 0;
  for (int i = 0; i < runs; ++i) {
    const char* name = i % 2 == 0 ? "steps.jsonl" : "report.json";
    const fs::path file = folder.path / "rank0" / name;
    write_file(file, damaged(stored(name), random));
    try {
      detail::RunFiles files =
          detail::find_run(std::array{folder.path, file.parent_path(), file}[i % 3]);
      const detail::Run run = detail::read_run(files);
      std::ostringstream out;
      out << run.report << run.report.tree();
      detail::write_html(run, out);
      if (files.is_whole_job) detail::write_job_csv(files, out);
      if (run.report.summary.time_ms) out << detail::diff_of(run.report, run.report).text;
      ASSERT_EQ(out.str().find('\033'), std::string::npos) << i;
      ASSERT_TRUE(nlohmann::json::accept(run.report.to_json())) << i;
      detail::write_list_csv(run.report.modules, out);
      if (i % 2 == 0 && files.damaged.empty()) detail::write_steps_csv(file, out);
    } catch (const detail::BadFile& error) {
      ASSERT_TRUE(has_text(error.what(), ", line "));
      ++refused;
    }
    write_file(file, stored(name));
  }
  EXPECT_TRUE(refused > runs / 10 && refused < runs * 19 / 20) << refused;
}

}  // namespace
}  // namespace flopwatch::test
