#include "reports/commands.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <sstream>

#include "reports/analysis/diff.h"
#include "reports/figures.h"
#include "reports/html/page.h"
#include "reports/reading/read_run.h"
#include "reports/text/console.h"
#include "reports/text/text_table.h"
#include "reports/watch/watch.h"
#include "reports/writing/csv.h"

namespace flopwatch::detail {
namespace {

void write_csv(const RunFiles& files, const Run& run, std::ostream& out) {
  if (files.is_whole_job) {
    write_job_csv(files, out);
  } else if (const auto& steps = files.ranks.front().steps) {
    const auto warning = write_steps_csv(*steps, out, files.peak_tflops);
    // A run that has closed has the warning in its report.
    if (warning && !has_warning(run.report, warning->code))
      std::cerr << wrapped("Note: " + warning->text());
  } else {
    write_list_csv(run.report.modules, out);
  }
}

void write_data(const RunFiles& files, const Run& run, const std::string& format,
                std::ostream& out) {
  if (format == "json") out << run.report.to_json();
  if (format == "html") write_html(run, out);
  if (format == "csv") write_csv(files, run, out);
}

Report timed_report(const std::filesystem::path& path) {
  RunFiles files = find_run(path);
  Report report = read_run(files).report;
  // A job that lacks a rank does less work, and must not pass for faster.
  if (!files.damaged.empty()) throw BadFile(files.damaged.front().cause);
  const auto refuse_run = [&](const std::string& cause) {
    throw BadFile(absl::StrCat(printable(path.string()), ": ", cause));
  };
  for (const Warning& warning : report.warnings) {
    if (warning.code == name_of(Code::missing_ranks)) refuse_run(printable(warning.message));
  }
  if (!report.summary.time_ms) refuse_run("this run has no step with a time");
  if (has_warning(report, Code::warmup_only)) refuse_run("this run has no steady step");
  return report;
}

void finish_output() {
  if (!std::cout.flush()) throw std::runtime_error("the output could not be written");
}

// NaN if the text is no number, which every check of a range then refuses.
std::optional<double> number_given(const GivenArguments& given, const std::string& name) {
  if (!given.contains(name)) return std::nullopt;
  double value = 0;
  return absl::SimpleAtod(given.at(name), &value) ? value : NAN;
}

[[noreturn]] void refuse(const GivenArguments& given, const std::string& name,
                         const char* expected) {
  throw std::runtime_error(
      absl::StrFormat(R"(%s must be %s, not "%s")", name, expected, printable(given.at(name))));
}

int run_report(const GivenArguments& given) {
  const std::string format = given.contains("--format") ? given.at("--format") : "text";
  if (format != "text" && format != "json" && format != "csv" && format != "html")
    refuse(given, "--format", "text, json, csv or html");
  const bool as_tree = given.contains("--tree");
  if (as_tree && format != "text") refuse(given, "--format", "text for --tree");
  const std::optional<double> peak_tflops = number_given(given, "--peak-tflops");
  if (peak_tflops && (!std::isfinite(*peak_tflops) || *peak_tflops <= 0))
    refuse(given, "--peak-tflops", "a positive number");

  RunFiles files = find_run(given.at("DIR"));
  files.peak_tflops = peak_tflops;
  const Run run = read_run(files);
  if (as_tree) {
    std::cout << run.report.tree() << notes_and_findings(run.report, takes_colour(std::cout));
  } else if (format == "text") {
    std::cout << run.report;
  } else if (isatty(STDOUT_FILENO) == 1) {
    // A file keeps names as they are, and a terminal must not.
    std::stringstream text;
    write_data(files, run, format, text);
    for (std::string line; std::getline(text, line);) std::cout << printable(line) << '\n';
  } else {
    write_data(files, run, format, std::cout);
  }
  if (format == "csv") std::cerr << notes_and_findings(run.report, /*in_colour=*/false);
  finish_output();
  return 0;
}

int run_watch(const GivenArguments& given) {
  watch(given.at("DIR"), std::cout);
  finish_output();
  return 0;
}

int run_diff(const GivenArguments& given) {
  const std::optional<double> fail_above = number_given(given, "--fail-above");
  if (const bool is_valid = fail_above.value_or(0) >= 0; !is_valid)
    refuse(given, "--fail-above", "a percentage of 0 or more");
  const std::string format = given.contains("--format") ? given.at("--format") : "text";
  if (format != "text" && format != "json") refuse(given, "--format", "text or json");
  return print_diff(given.at("A"), given.at("B"), fail_above, format == "json") ? 1 : 0;
}

}  // namespace

bool print_diff(const std::filesystem::path& before, const std::filesystem::path& after,
                std::optional<double> fail_above, bool as_json) {
  const Report earlier = timed_report(before);
  const Difference difference = diff_of(earlier, timed_report(after));
  std::cout << (as_json ? difference.json : difference.text);
  finish_output();
  const bool has_regressed = fail_above && difference.slowdown_percent > *fail_above;
  if (has_regressed) {
    std::cerr << absl::StrFormat("flopwatch: the same work is %.1f%% slower, which is above %g%%\n",
                                 difference.slowdown_percent, *fail_above);
  }
  return has_regressed;
}

const std::vector<Subcommand>& shared_subcommands() {
  static const std::vector<Subcommand> subcommands = {
      {"report",
       "Show a stored run, with its ranks merged",
       {{"DIR", "", "A run's folder, or one of its JSON files"},
        {"--format", "FORMAT", "text (the default), json, csv or html"},
        {"--peak-tflops", "P", "One device's peak, for MFU, in place of the run's own"},
        {"--tree", "", "Show every module"}},
       run_report},
      {"watch",
       "Follow the recent steps of a running job, over all its ranks",
       {{"DIR", "", "The run's folder, which need not exist yet"}},
       run_watch},
      {"diff",
       "Show what has changed from one run to another",
       {{"A", "", "The run before the change"},
        {"B", "", "The run after it"},
        {"--fail-above", "PERCENT", "Exit with 1 if the same work is so much slower"},
        {"--format", "FORMAT", "text (the default) or json"}},
       run_diff},
      {"doctor",
       "Show versions, the device, its peak, and which timers work",
       {{"--device", "DEVICE", "By default the first GPU, or else the CPU"},
        {"--measure", "", "Time a large matrix product, to use as the peak"}},
       nullptr}};
  return subcommands;
}

}  // namespace flopwatch::detail
