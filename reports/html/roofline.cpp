#include "reports/html/roofline.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "reports/analysis/product_faults.h"
#include "reports/html/markup.h"
#include "reports/text/explanations.h"

namespace flopwatch::detail {
namespace {

// An axis over whole powers of ten, from the pixel `from` to the pixel `to`.
class LogAxis {
 public:
  LogAxis(double from, double to) : from_(from), to_(to) {}

  void include(double value) {
    constexpr double kMargin = 0.1;  // It keeps a dot off the edge.
    constexpr double kFarthest = 12;
    const double power = std::clamp(std::log10(value), -kFarthest, kFarthest);
    first_ = std::min(first_, static_cast<int>(std::floor(power - kMargin)));
    last_ = std::max(last_, static_cast<int>(std::ceil(power + kMargin)));
  }
  int first() const { return first_; }
  int last() const { return last_; }
  double least() const { return std::pow(10, first_); }
  double most() const { return std::pow(10, last_); }
  double at(double value) const {
    const double share = (std::log10(value) - first_) / (last_ - first_);
    return from_ + ((to_ - from_) * std::clamp(share, 0.0, 1.0));
  }

 private:
  double from_;
  double to_;
  int first_ = 100;
  int last_ = -100;
};

struct Dot {
  const ProductRecord* product;
  std::string dtype;  ///< TF32 has a roof of its own.
  double flops_per_byte;
  double tflops;
  double ms;
};

std::vector<Dot> dots_of(const Report& report) {
  constexpr size_t kMostDots = 512;
  std::vector<Dot> dots;
  for (const ProductRecord& product : report.products) {
    if (product.phase.empty()) continue;  // It sums all that has no row.
    const Dot dot{&product, may_use_tf32(product, report.run) ? "TF32" : product.dtype,
                  static_cast<double>(product.flops) / static_cast<double>(product.bytes),
                  tflops_per_device(product, report).value_or(0), product.ms.value_or(0)};
    if (product.flops > 0 && product.bytes > 0 && dot.tflops > 0 && dot.ms > 0 &&
        dots.size() < kMostDots)
      dots.push_back(dot);
  }
  std::ranges::stable_sort(dots, std::greater(), &Dot::ms);  // The small ones are drawn on top.
  return dots;
}

// A report stores no peak rate, but a floor that the bandwidth does not set tells its dtype's.
std::map<std::string, double> peaks_by_dtype(const std::vector<Dot>& dots, double tb_per_s) {
  std::map<std::string, double> peaks;
  for (const Dot& dot : dots) {
    const double floor_ms = dot.product->floor_ms.value_or(0);
    if (floor_ms <= 0) continue;
    const double tflops = dot.tflops * dot.ms / floor_ms;
    if (tb_per_s > 0 && tflops > 0.99 * tb_per_s * dot.flops_per_byte) continue;
    double& peak = peaks[dot.dtype];
    peak = std::max(peak, tflops);
  }
  return peaks;
}

std::string grid_of(const LogAxis& x, const LogAxis& y) {
  const double left = x.at(x.least()), right = x.at(x.most());
  const double bottom = y.at(y.least()), top = y.at(y.most());
  std::string svg = axis_text(left, 13, "start", "TFLOPS per device") +
                    axis_text((left + right) / 2, bottom + 34, "middle", "FLOPs per byte");
  for (int power = x.first(); power <= x.last(); ++power) {
    const double value = std::pow(10, power);
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%.1f %gV%g"/>)", x.at(value), top,
                          bottom);
    svg += axis_text(x.at(value), bottom + 16, "middle", absl::StrFormat("%g", value));
  }
  for (int power = y.first(); power <= y.last(); ++power) {
    const double value = std::pow(10, power);
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%g %.1fH%g"/>)", left, y.at(value),
                          right);
    svg += axis_text(left - 6, y.at(value) + 4, "end", absl::StrFormat("%g", value));
  }
  return svg;
}

std::string roofs_of(const std::map<std::string, double>& peaks, double tb_per_s, const LogAxis& x,
                     const LogAxis& y) {
  std::string svg;
  const auto draw = [&](double x0, double y0, double x1, double y1) {
    absl::StrAppendFormat(&svg, R"(<path class="roof" d="M%.1f %.1fL%.1f %.1f"/>)", x.at(x0),
                          y.at(y0), x.at(x1), y.at(y1));
  };
  std::map<std::string, std::pair<double, std::string>> roofs;  // Dtypes may share one.
  for (const auto& [dtype, tflops] : peaks) {
    auto& [rate, dtypes] = roofs[decimal(tflops)];
    rate = tflops;
    absl::StrAppend(&dtypes, dtypes.empty() ? "" : ", ", escaped(dtype));
  }
  double highest = peaks.empty() ? y.most() : 0;
  for (const auto& [text, roof] : roofs) {
    const auto& [tflops, dtypes] = roof;
    highest = std::max(highest, tflops);
    draw(tb_per_s > 0 ? tflops / tb_per_s : x.least(), tflops, x.most(), tflops);
    svg += axis_text(x.at(x.most()) - 4, y.at(tflops) - 5, "end",
                     absl::StrCat(dtypes, ": ", text, " TFLOPS"));
  }
  if (tb_per_s <= 0) return svg;
  const double start = std::max(x.least(), y.least() / tb_per_s);
  const double end = std::min(x.most(), highest / tb_per_s);
  if (start >= end) return svg;
  draw(start, start * tb_per_s, end, end * tb_per_s);
  const double middle = std::sqrt(start * end);
  return svg + axis_text(x.at(middle) - 8, y.at(middle * tb_per_s) - 6, "end",
                         decimal(1000 * tb_per_s) + " GB/s");
}

const char* colour_of_phase(const std::string& phase) {
  for (const char* known : {"forward", "backward", "recompute"}) {
    if (phase == known) return known;
  }
  return "region";
}

}  // namespace

std::string roofline_chart(const Report& report) {
  const std::vector<Dot> dots = dots_of(report);
  if (dots.empty()) return "";
  const double tb_per_s = report.run.peak_gbs.value_or(0) / 1000;
  const std::map<std::string, double> peaks = peaks_by_dtype(dots, tb_per_s);
  LogAxis x(70, 975);
  LogAxis y(300, 22);
  for (const Dot& dot : dots) {
    x.include(dot.flops_per_byte);
    y.include(dot.tflops);
    if (tb_per_s > 0 && peaks.empty()) y.include(tb_per_s * dot.flops_per_byte);
  }
  for (const auto& [dtype, tflops] : peaks) {
    y.include(tflops);
    if (tb_per_s > 0) x.include(tflops / tb_per_s);
  }
  std::string svg = absl::StrCat(
      R"(<svg id="roofline" viewBox="0 0 1000 340" role="img" aria-label="The products' roofline">)",
      grid_of(x, y), roofs_of(peaks, tb_per_s, x, y));
  for (const auto& [product, dtype, flops_per_byte, tflops, ms] : dots) {
    absl::StrAppendFormat(
        &svg,
        R"(<circle class="%s" cx="%.1f" cy="%.1f" r="%.1f"><title>%s: %s ms, %s TFLOPS</title></circle>)",
        colour_of_phase(product->phase), x.at(flops_per_byte), y.at(tflops),
        std::max(2.5, 12 * std::sqrt(ms / dots.front().ms)),
        escaped(absl::StrCat(product->module, " ", product->op, " ", product->phase, " ",
                             shape_text(*product), " ", dtype)),
        decimal(ms), decimal(tflops));
  }
  return svg +
         R"(</svg><small>A dot's area is its time.<i class="key forward"></i>forward<i class="key backward"></i>backward<i class="key recompute"></i>recompute<i class="key region"></i>optimizer</small>)";
}

}  // namespace flopwatch::detail
