#include "reports/console.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "reports/fields.h"
#include "reports/figures.h"
#include "reports/module_table.h"

namespace flopwatch {
namespace detail {
namespace {

std::string counted(int64_t count, const char* thing) {
  return absl::StrCat(count, " ", thing, count == 1 ? "" : "s");
}

void add_time_facts(const Report& report, const TimeStats& stats, std::vector<Fact>& facts) {
  const Summary& summary = report.summary;
  const RunInfo& run = report.run;
  facts.emplace_back(
      "Step time", absl::StrCat(decimal(summary.time_ms), " ms (p50 ", decimal(stats.p50), ", p95 ",
                                decimal(stats.p95), ") over ", counted(summary.steps, "step"),
                                " on ", run.device_name.value_or(run.device)));
  facts.emplace_back(
      "Timer", absl::StrCat(run.timer.value_or("none"), " (", run.timer_reason.value_or(""), ")"));
  if (report.job) {
    facts.emplace_back("Per device",
                       absl::StrCat(decimal(report.job->tflops_3x_per_device), " TFLOPS 3x, ",
                                    decimal(report.job->tflops_model_per_device),
                                    " TFLOPS model, with ", counted(run.world_size, "rank")));
  }
  if (summary.busy_ms) {
    facts.emplace_back("GPU", absl::StrCat("busy ", decimal(summary.busy_ms), " ms, idle ",
                                           decimal(summary.idle_ms), " ms"));
  }
  if (summary.communication_ms > 0) {
    facts.emplace_back(
        "Communication",
        absl::StrCat(decimal(summary.communication_ms), " ms, of which ",
                     decimal(summary.exposed_communication_ms), " not hidden behind compute"));
  }
  if (const auto bytes = summary.peak_memory_bytes) {
    facts.emplace_back("Peak memory",
                       absl::StrCat(summary.peak_memory_source == "sampled" ? "at least " : "",
                                    decimal(static_cast<double>(*bytes) / (1U << 30U)), " GiB"));
  }
  if (summary.mfu) {
    facts.emplace_back("MFU", absl::StrCat(percent(summary.mfu), ", HFU: ", percent(summary.hfu)));
  } else if (!run.device_name && !run.peak_source) {  // A GPU without a peak has a warning.
    facts.emplace_back("MFU",
                       "unknown; set peak_tflops, which `flopwatch doctor --measure` can estimate");
  }
}

void add_compile_facts(const Report& report, std::vector<Fact>& facts) {
  const Summary& summary = report.summary;
  std::string models;
  for (const ModuleRecord& root : report.modules) {
    if (root.execution)
      absl::StrAppend(&models, models.empty() ? "" : ", ", root.path, " ",
                      name_of(*root.execution));
  }
  const bool has_compiler = summary.flops_source != "observed" || summary.compile_steps > 0;
  if (has_compiler && !models.empty()) facts.emplace_back("Execution", models);
  if (summary.compile_steps > 0) {
    facts.emplace_back("Compiling", absl::StrCat(decimal(summary.compile_ms / 1000), " s in ",
                                                 counted(summary.compile_steps, "step")));
  }
}

// Of more than `most`, the straggler, those that failed and the slowest are kept.
std::vector<Row> rank_rows(const Job& job, size_t most) {
  std::vector<RankRecord> ranks = job.ranks;
  if (ranks.size() > most) {
    std::ranges::stable_sort(ranks, std::greater(), [&](const RankRecord& rank) {
      return std::tuple(
          rank.rank == job.straggler,
          rank.state == RankState::stopped_early || rank.state == RankState::unfinished,
          rank.own_ms);
    });
    ranks.resize(most);
  }
  std::vector<Row> rows = {{"rank", "steps", "fwd FLOP", "bwd FLOP", "step ms", "gap ms", "own ms",
                            "TFLOPS", "MFU", "state"}};
  for (const RankRecord& rank : ranks) {
    const bool has_steps = rank.steps > 0;
    rows.push_back({absl::StrCat(rank.rank), absl::StrCat(rank.steps),
                    has_steps ? metric(rank.forward_flops) : "-",
                    has_steps ? metric(rank.backward_flops) : "-", decimal(rank.time_ms),
                    decimal(rank.gap_ms), decimal(rank.own_ms), decimal(rank.tflops_model),
                    percent(rank.mfu), state_of(rank, job)});
  }
  return rows;
}

bool takes_colour(const std::ostream& out) {
  const char* terminal = std::getenv("TERM");
  if (std::getenv("NO_COLOR") || (terminal && std::string_view(terminal) == "dumb")) return false;
  return (&out == &std::cout && isatty(STDOUT_FILENO) == 1) ||
         (&out == &std::cerr && isatty(STDERR_FILENO) == 1);
}

}  // namespace

std::vector<Fact> facts_of(const Report& report) {
  const Summary& summary = report.summary;
  const FlopsByKind& kinds = summary.flops_by_kind;
  std::vector<Fact> facts = {
      {"FLOPs per step",
       absl::StrCat("forward ", grouped(summary.forward_flops), ", backward ",
                    grouped(summary.backward_flops),
                    summary.flops_source == "observed" ? "" : " (" + summary.flops_source + ")")},
      {"By kind",
       absl::StrCat("matmul ", metric(kinds.matmul), ", attention ", metric(kinds.attention),
                    ", convolution ", metric(kinds.convolution))}};
  if (const auto& stats = summary.time_stats_ms) add_time_facts(report, *stats, facts);
  add_compile_facts(report, facts);
  if (summary.tokens_per_s) facts.emplace_back("Tokens/s", decimal(summary.tokens_per_s));
  if (summary.samples_per_s) facts.emplace_back("Samples/s", decimal(summary.samples_per_s));
  if (summary.failed_steps > 0)
    facts.emplace_back("Failed steps", absl::StrCat(summary.failed_steps));
  for (const auto& [op, calls] : report.uncounted)
    facts.emplace_back("Uncounted", absl::StrCat(op, " (", calls, " per step)"));
  return facts;
}

std::string notes_and_findings(const Report& report, bool in_colour) {
  std::string text;
  for (const Warning& warning : report.warnings) text += wrapped("Note: " + warning.message);
  for (const Finding& finding : report.findings) {
    const std::string lines =
        wrapped(absl::StrCat("Finding: ", finding.message, " ", finding.remedy));
    text += in_colour ? absl::StrCat("\033[33m", lines, "\033[0m") : lines;
  }
  return text;
}

const char* state_of(const RankRecord& rank, const Job& job) {
  return rank.rank == job.straggler && rank.state == RankState::ok ? "straggler"
                                                                   : name_of(rank.state);
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Report& report) {
  constexpr size_t kMostRanks = 16;
  std::string text;
  if (report.summary.steps == 0) {
    text = absl::StrCat("No step has finished; ", report.summary.failed_steps, " failed.\n");
  } else {
    text = detail::block_table(report);
    for (const auto& [label, value] : detail::facts_of(report))
      text += detail::wrapped(absl::StrCat(label, ": ", value));
  }
  if (report.job) {
    std::vector<detail::Row> rows = detail::rank_rows(*report.job, kMostRanks);
    rows.emplace(rows.begin() + 1);
    absl::StrAppend(&text, "\n", detail::aligned(rows, 1, /*ends_in_text=*/true));
    if (report.job->ranks.size() > kMostRanks)
      text += "These are the slowest; the JSON and HTML formats have all ranks.\n";
  }
  return out << text + detail::notes_and_findings(report, detail::takes_colour(out));
}

std::ostream& operator<<(std::ostream& out, const StepRecord& step) {
  using detail::decimal;
  std::string line = absl::StrCat("step ", step.step);
  if (step.status != Status::ok) absl::StrAppend(&line, " (", detail::name_of(step.status), ")");
  absl::StrAppend(&line, " | rank ", step.rank);
  for (const auto& [name, value] : step.logged)
    absl::StrAppendFormat(&line, " | %s %.5g", name, value);
  absl::StrAppend(&line, " | ", decimal(step.time_ms), " ms | TFLOP");
  for (const ModuleRecord& root : step.roots) {
    const double flops =
        detail::model_flops(root) + static_cast<double>(root.recompute_flops.value_or(0));
    if (flops > 0 || !detail::is_region(root))
      absl::StrAppendFormat(&line, " %s %.3g", root.path, flops / 1e12);
  }
  absl::StrAppend(&line, " | TFLOPS 3x ", decimal(step.tflops_3x), " model ",
                  decimal(step.tflops_model));
  if (step.recompute_flops > 0) absl::StrAppend(&line, " hardware ", decimal(step.tflops_hardware));
  if (step.flops_source == "incomplete") line += " (incomplete)";
  if (step.mfu) absl::StrAppend(&line, " | MFU ", detail::percent(step.mfu));
  return out << detail::printable(line);
}

}  // namespace flopwatch
