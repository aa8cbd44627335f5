// The live line, the table of blocks and the module tree.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <ostream>

#include "flopwatch/report.h"
#include "reports/json.h"
#include "reports/text_table.h"

namespace flopwatch {
namespace {

using detail::decimal;
using detail::metric;
using detail::percent;
using detail::printable;
using detail::Row;

int64_t total_flops(const Figures& figures) {
  return figures.forward_flops + figures.backward_flops + figures.recompute_flops.value_or(0);
}

// Leaves out the columns that a run has nothing for.
class FigureColumns {
 public:
  explicit FigureColumns(const Summary& summary)
      : recompute_(summary.recompute_flops > 0),
        elementwise_(summary.elementwise_flops.has_value()),
        timed_(summary.time_ms.has_value()),
        mfu_(summary.mfu.has_value()) {}

  // Two lines of headings: `line` is 0 or 1.
  Row heading(Row row, size_t line) const {
    append(row, Figures{}, [&](const char* top, const char* bottom, const std::string& /*cell*/) {
      return std::string(line == 0 ? top : bottom);
    });
    return row;
  }

  Row cells(Row row, const Figures& figures) const {
    append(row, figures, [](const char*, const char*, const std::string& cell) { return cell; });
    return row;
  }

 private:
  template <typename Pick>
  void append(Row& row, const Figures& f, Pick pick) const {
    row.push_back(pick("fwd", "FLOP", metric(f.forward_flops)));
    row.push_back(pick("bwd", "FLOP", metric(f.backward_flops)));
    if (recompute_)
      row.push_back(pick("redo", "FLOP", f.recompute_flops ? metric(*f.recompute_flops) : "-"));
    if (elementwise_) row.push_back(pick("elem", "FLOP", metric(f.elementwise_flops.value_or(0))));
    if (!timed_) return;
    row.push_back(pick("fwd", "ms", decimal(f.forward_ms)));
    row.push_back(pick("bwd", "ms", decimal(f.backward_ms)));
    if (recompute_) row.push_back(pick("redo", "ms", decimal(f.recompute_ms)));
    row.push_back(pick("TFLOPS", "3x", decimal(f.tflops_3x)));
    row.push_back(pick("TFLOPS", "model", decimal(f.tflops_model)));
    if (recompute_) row.push_back(pick("TFLOPS", "hardware", decimal(f.tflops_hardware)));
    if (mfu_) row.push_back(pick("", "MFU", percent(f.mfu)));
  }

  bool recompute_;
  bool elementwise_;
  bool timed_;
  bool mfu_;
};

std::string block_table(const Report& report) {
  const FigureColumns columns(report.summary);
  std::vector<Row> rows = {
      columns.heading({"", ""}, 0), columns.heading({"module", "params"}, 1), {}};
  const auto add_rows = [&](auto wanted) {
    for (const ModuleRecord& module : report.modules) {
      if (wanted(module))
        rows.push_back(columns.cells({module.path, metric(module.parameters)}, module));
    }
    if (!rows.back().empty()) rows.emplace_back();
  };
  add_rows([](const ModuleRecord& module) { return module.is_block && module.depth > 0; });
  add_rows([](const ModuleRecord& module) {
    return module.depth == 0 && (!module.type.empty() || total_flops(module) > 0);
  });
  rows.push_back(columns.cells({"step", ""}, report.summary));
  return detail::aligned(rows, 1);
}

std::string timing_lines(const Report& report, const TimeStats& stats) {
  const Summary& summary = report.summary;
  const RunInfo& run = report.run;
  std::string text = absl::StrCat(
      "Step time: ", decimal(summary.time_ms), " ms (p50 ", decimal(stats.p50), ", p95 ",
      decimal(stats.p95), ") over ", summary.steps, summary.steps == 1 ? " step" : " steps", " on ",
      printable(run.device_name.value_or(run.device)), "\nTimer: ", run.timer.value_or("none"),
      " (", printable(run.timer_reason.value_or("")), ")\n");
  if (summary.busy_ms) {
    absl::StrAppend(&text, "GPU: busy ", decimal(summary.busy_ms), " ms, idle ",
                    decimal(summary.idle_ms), " ms\n");
  }
  if (summary.communication_ms > 0) {
    absl::StrAppend(&text, "Communication: ", decimal(summary.communication_ms), " ms, of which ",
                    decimal(summary.exposed_communication_ms), " not hidden behind compute\n");
  }
  if (const auto bytes = summary.peak_memory_bytes) {
    absl::StrAppend(&text,
                    "Peak memory: ", summary.peak_memory_source == "sampled" ? "at least " : "",
                    decimal(static_cast<double>(*bytes) / (1 << 30)), " GiB\n");
  }
  if (summary.mfu) {
    absl::StrAppend(&text, "MFU: ", percent(summary.mfu), ", HFU: ", percent(summary.hfu), "\n");
  } else if (!run.device_name) {  // A GPU without a peak has a warning.
    text += "MFU: unknown; set peak_tflops, which `flopwatch doctor --measure` can estimate\n";
  }
  return text;
}

std::string compile_lines(const Report& report) {
  const Summary& summary = report.summary;
  std::string text;
  if (summary.flops_source != "observed" || summary.compile_steps > 0) {
    for (const ModuleRecord& root : report.modules) {
      if (!root.execution) continue;
      absl::StrAppend(&text, text.empty() ? "Execution: " : ", ", printable(root.path), " ",
                      std::string(detail::name_of(*root.execution)));
    }
    if (!text.empty()) text += "\n";
  }
  if (summary.compile_steps > 0) {
    absl::StrAppend(&text, "Compiling: ", decimal(summary.compile_ms / 1000), " s in ",
                    summary.compile_steps, summary.compile_steps == 1 ? " step\n" : " steps\n");
  }
  return text;
}

std::string summary_lines(const Report& report) {
  const Summary& summary = report.summary;
  std::string text = absl::StrCat(
      "FLOPs per step: forward ", detail::grouped(summary.forward_flops), ", backward ",
      detail::grouped(summary.backward_flops),
      summary.flops_source == "observed" ? "" : " (" + summary.flops_source + ")", "\n");
  const FlopsByKind& kinds = summary.flops_by_kind;
  absl::StrAppend(&text, "By kind: matmul ", metric(kinds.matmul), ", attention ",
                  metric(kinds.attention), ", convolution ", metric(kinds.convolution), "\n");
  if (const auto& stats = summary.time_stats_ms) text += timing_lines(report, *stats);
  text += compile_lines(report);
  if (summary.tokens_per_s)
    absl::StrAppend(&text, "Tokens/s: ", decimal(summary.tokens_per_s), "\n");
  if (summary.samples_per_s)
    absl::StrAppend(&text, "Samples/s: ", decimal(summary.samples_per_s), "\n");
  if (summary.failed_steps > 0)
    absl::StrAppend(&text, "Failed steps: ", summary.failed_steps, "\n");
  for (const auto& [op, calls] : report.uncounted) {
    absl::StrAppend(&text, "Uncounted: ", printable(op), " (", calls, " per step)\n");
  }
  for (const Warning& warning : report.warnings) {
    absl::StrAppend(&text, "Note: ", printable(warning.message), "\n");
  }
  return text;
}

}  // namespace

std::string Report::tree() const {
  const FigureColumns columns(summary);
  std::vector<Row> rows = {columns.heading({"", "", "", ""}, 0),
                           columns.heading({"module", "type", "params", "calls"}, 1),
                           {}};
  std::vector<size_t> path_lengths;  // Of the modules above the current one.
  for (const ModuleRecord& record : modules) {
    path_lengths.resize(record.depth);
    const std::string name = record.path.substr(record.depth == 0 ? 0 : path_lengths.back() + 1);
    rows.push_back(columns.cells(
        {std::string(2 * path_lengths.size(), ' ') + name, record.type, metric(record.parameters),
         record.calls ? absl::StrFormat("%g", *record.calls) : "-"},
        record));
    path_lengths.push_back(record.path.size());
  }
  return detail::aligned(rows, 2);
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  if (report.summary.steps > 0) return out << block_table(report) << summary_lines(report);
  return out << absl::StrCat("No step has finished; ", report.summary.failed_steps, " failed.\n");
}

std::ostream& operator<<(std::ostream& out, const StepRecord& step) {
  std::string line = absl::StrCat("step ", step.step);
  if (step.status != Status::ok)
    absl::StrAppend(&line, " (", std::string(detail::name_of(step.status)), ")");
  absl::StrAppend(&line, " | rank ", step.rank);
  for (const auto& [name, value] : step.logged)
    absl::StrAppendFormat(&line, " | %s %.5g", name, value);
  absl::StrAppend(&line, " | ", decimal(step.time_ms), " ms | TFLOP");
  for (const ModuleRecord& root : step.roots) {
    if (root.type == "scope" && total_flops(root) == 0) continue;
    absl::StrAppendFormat(&line, " %s %.3g", root.path,
                          static_cast<double>(total_flops(root)) / 1e12);
  }
  absl::StrAppend(&line, " | TFLOPS 3x ", decimal(step.tflops_3x), " model ",
                  decimal(step.tflops_model));
  if (step.recompute_flops > 0) absl::StrAppend(&line, " hardware ", decimal(step.tflops_hardware));
  if (step.flops_source == "incomplete") line += " (incomplete)";
  if (step.mfu) absl::StrAppend(&line, " | MFU ", percent(step.mfu));
  return out << printable(line);
}

}  // namespace flopwatch
