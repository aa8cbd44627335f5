#include "reports/html/charts.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

#include "reports/fields.h"
#include "reports/html/markup.h"
#include "reports/text/bounds.h"
#include "reports/text/text_table.h"

namespace flopwatch::detail {
namespace {

constexpr double kLeft = 70, kRight = 990, kTop = 22, kBottom = 170;

std::vector<StepSeries::Range> ranges_to_draw(const std::vector<StepSeries::Bucket>& buckets) {
  const bool has_steady = std::ranges::any_of(buckets, [](const StepSeries::Bucket& bucket) {
    return bucket.first_with_status[static_cast<size_t>(Status::ok)].has_value();
  });
  std::vector<StepSeries::Range> ranges;
  ranges.reserve(buckets.size());
  for (const auto& bucket : buckets) ranges.push_back(has_steady ? bucket.steady : bucket.others);
  return ranges;
}

// The next of 1, 2, 4, 6, 8 times a power of ten.
double round_top(double most) {
  if (most < 1e-300) return 1;
  const double power = std::pow(10, std::floor(std::log10(most)));
  return power * std::max(1.0, 2 * std::ceil(most / power / 2));
}

}  // namespace

std::string step_chart(const StepSeries& series, const char* title) {
  const std::vector<StepSeries::Bucket>& buckets = series.buckets();
  const std::vector<StepSeries::Range> ranges = ranges_to_draw(buckets);
  if (std::ranges::none_of(ranges, [](const auto& each) { return each.mean.count > 0; })) return "";
  const double top = round_top(std::ranges::max(ranges, {}, &StepSeries::Range::most).most);
  const double width = (kRight - kLeft) / static_cast<double>(buckets.size());
  const auto y_of = [&](double y) { return kBottom - ((kBottom - kTop) * y / top); };

  std::string heading = title;
  if (std::ranges::any_of(ranges, &StepSeries::Range::has_lower_bound))
    absl::StrAppend(&heading, " (", kAtLeast, " in the steps whose FLOPs are incomplete)");

  std::string svg = absl::StrCat(R"(<svg viewBox="0 0 1000 195" role="img" aria-label=")", heading,
                                 "\">", axis_text(kLeft, 13, "start", heading));
  for (const double share : {0.0, 0.5, 1.0}) {
    absl::StrAppendFormat(&svg, R"(<path class="grid" d="M%g %.1fH%g"/>)", kLeft, y_of(share * top),
                          kRight);
    svg += axis_text(kLeft - 6, y_of(share * top) + 4, "end", absl::StrFormat("%.4g", share * top));
  }
  std::string line;
  for (size_t i = 0; i < buckets.size(); ++i) {
    const double x = kLeft + (width * (static_cast<double>(i) + 0.5));
    for (const Status status : {Status::warmup, Status::compile, Status::failed}) {
      const auto first = buckets[i].first_with_status.at(static_cast<size_t>(status));
      if (!first) continue;
      absl::StrAppendFormat(
          &svg, R"(<path class="mark %s" d="M%.1f %gV%g"><title>step %d: %s</title></path>)",
          name_of(status), x, kTop, kBottom, *first, name_of(status));
    }
    const StepSeries::Range& range = ranges[i];
    if (range.mean.count == 0) continue;
    absl::StrAppendFormat(
        &svg, R"(<path class="range" d="M%.1f %.1fV%.1f"><title>step %d: %s%s</title></path>)", x,
        y_of(range.least), y_of(range.most), range.step_of_most,
        range.has_lower_bound ? kAtLeast : "", decimal(range.most));
    absl::StrAppendFormat(&line, "%.1f,%.1f ", x, y_of(range.mean.get().value()));
  }
  return absl::StrCat(svg, R"(<polyline points=")", line, "\"/>",
                      axis_text(kLeft, 188, "start", "step " + grouped(series.first_step())),
                      axis_text(kRight, 188, "end", grouped(series.last_step())), "</svg>\n");
}

}  // namespace flopwatch::detail
