#include "reports/reading/given_peak.h"

#include "reports/analysis/figure_warnings.h"
#include "reports/figures.h"
#include "reports/sums/product_rows.h"

namespace flopwatch::detail {
namespace {

void set_utilisation(double peak_tflops, Figures& figures) {
  figures.mfu = utilisation(figures.tflops_model, peak_tflops);
  figures.hfu = utilisation(figures.tflops_hardware, peak_tflops);
}

void set_step_utilisation(double peak_tflops, auto& step) {
  set_utilisation(peak_tflops, step);
  step.wall.mfu = utilisation(step.wall.tflops_model, peak_tflops);
}

bool depends_on_peak(const Warning& warning) {
  return has_trait(code_named(warning.code), kFollowsFromPeak);
}

}  // namespace

std::optional<double> utilisation(std::optional<double> tflops, double peak_tflops) {
  const double share = tflops.value_or(0) / peak_tflops;
  return share > 0 && share <= kLargestFigure ? std::optional(share) : std::nullopt;
}

void apply_peak(double peak_tflops, StepRecord& step) {
  set_step_utilisation(peak_tflops, step);
  for (auto* modules : {&step.roots, &step.parts, &step.blocks}) {
    for (ModuleRecord& module : *modules) set_utilisation(peak_tflops, module);
  }
}

void apply_peak(double peak_tflops, Report& report) {
  report.run.peak_source = "peak_tflops";
  set_step_utilisation(peak_tflops, report.summary);
  for (StepKind& kind : report.kinds) set_step_utilisation(peak_tflops, kind);
  for (ModuleRecord& module : report.modules) set_utilisation(peak_tflops, module);
  for (StepGroup& group : report.groups) group.mfu = utilisation(group.tflops_model, peak_tflops);
  set_floors(report.products, peak_tflops, report.run.peak_gbs);
  std::erase_if(report.warnings, depends_on_peak);
  for (Warning& warning : figure_warnings(report, {})) {
    if (depends_on_peak(warning)) report.warnings.push_back(std::move(warning));
  }
}

}  // namespace flopwatch::detail
