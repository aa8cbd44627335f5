#include "reports/watch/screen.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "reports/text/bounds.h"
#include "reports/text/console.h"
#include "reports/text/text_table.h"
#include "reports/watch/wording.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kMostStepRows = 20;
constexpr size_t kMostRankRows = 8;

using TextLines = std::vector<std::string>;

TextLines lines_of(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

// The first `headings` rows are headings. A column without any figure is left out, and so are
// those on the right that do not fit.
TextLines table_lines(std::vector<Row> rows, size_t headings, size_t width) {
  if (rows.size() <= headings) return {};
  const auto drop = [&](size_t column) {
    for (Row& row : rows) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
  };
  for (size_t column = rows.front().size() - 1; column > 0; --column) {
    const auto is_unknown = [&](const Row& row) { return row[column] == "-"; };
    if (std::ranges::all_of(std::span(rows).subspan(headings), is_unknown)) drop(column);
  }
  while (rows.front().size() > 1 && table_width(column_widths(rows)) > width)
    drop(rows.front().size() - 1);
  TextLines lines = absl::StrSplit(aligned(rows, 1), '\n');
  lines.pop_back();
  return lines;
}

constexpr size_t kStepHeadings = 2;

TextLines step_table(const RunView& view, size_t most_rows, size_t width) {
  std::vector<Row> rows = {
      {"", "", "time", "gap", "TFLOPS", "", "tokens", "samples", "forward", "backward", "optimizer",
       "data"},
      {"step", "ranks", "ms", "ms", "model", "MFU", "per s", "per s", "ms", "ms", "ms", "ms"}};
  for (const SummedStep& summed :
       std::span(view.steps).last(std::min(most_rows, view.steps.size()))) {
    const StepRecord step = record_of(summed);
    const LoopTimes& loop = step.loop_ms;
    rows.push_back({number_and_status(step),
                    view.recent.job ? absl::StrCat(summed.ranks, "/", view.ranks.size()) : "-",
                    decimal(step.time_ms), decimal(step.gap_ms),
                    bounded(step, decimal(step.tflops_model)), bounded(step, percent(step.mfu)),
                    decimal(step.tokens_per_s), decimal(step.samples_per_s), decimal(loop.forward),
                    decimal(loop.backward), decimal(loop.optimizer), decimal(loop.data)});
  }
  return table_lines(std::move(rows), kStepHeadings, width);
}

// Of many ranks, those in trouble and the slowest are listed.
TextLines rank_table(const RunView& view, size_t most_rows, size_t width) {
  constexpr std::array kStates = {"writing", "closed", "expected", "behind", "missing", "stopped"};
  if (!view.recent.job) return {};
  const Job& job = *view.recent.job;
  std::vector<WatchedRank> ranks = view.ranks;
  if (ranks.size() > most_rows) {
    std::ranges::stable_sort(ranks, std::greater(), [&](const WatchedRank& rank) {
      return std::pair(rank.liveness, job.ranks.at(rank.rank).own_ms);
    });
    ranks.resize(most_rows);
  }
  const std::string heading =
      ranks.size() < view.ranks.size()
          ? absl::StrCat("rank (", ranks.size(), " of ", view.ranks.size(), ")")
          : "rank";
  std::vector<Row> rows = {{heading, "state", "last step", "step ms", "gap ms", "own ms"}};
  for (const WatchedRank& rank : ranks) {
    const RankRecord& record = job.ranks.at(rank.rank);
    rows.push_back({absl::StrCat(rank.rank), kStates.at(static_cast<size_t>(rank.liveness)),
                    rank.last_step > 0 ? absl::StrCat(rank.last_step) : "-",
                    decimal(record.time_ms), decimal(record.gap_ms), decimal(record.own_ms)});
  }
  return table_lines(std::move(rows), 1, width);
}

std::string headline_of(const RunView& view, const std::string& folder) {
  std::string text = title_of(view, folder);
  if (view.serial == 0) return text;
  if (view.has_closed) return text + ", closed; waiting for another run, until Ctrl-C";
  return absl::StrCat(text, view.serial > 1 ? ", restarted" : "", ", last written ",
                      duration_text(silence_of(view)), " ago");
}

// Hands out the rows of the screen, to whatever asks first.
class RowBudget {
 public:
  explicit RowBudget(const Screen& screen)
      : screen_(screen), left_(std::max<size_t>(screen.rows, 2) - 1) {}

  /// The rows that a table has room for, below its headings and the empty line above it.
  size_t rows_for_table(size_t headings) const { return left_ - std::min(left_, headings + 1); }

  /// Adds as much of a text as there is room for.
  void add_text(const std::string& text, TextLines& section, bool is_alarming = false) {
    constexpr size_t kNarrowest = 20;
    for (const std::string& whole :
         lines_of(wrapped(text, std::max(screen_.columns, kNarrowest)))) {
      if (left_ == 0) return;
      --left_;
      const std::string line = clipped(whole, screen_.columns);
      section.push_back(is_alarming && screen_.in_colour ? highlighted(line) : line);
    }
  }

  /// Replaces `section` by a table, below an empty line. The table must fit.
  void set_table(const TextLines& table, TextLines& section) {
    left_ += section.size();
    section.assign(table.empty() ? 0 : 1, "");
    for (const std::string& line : table) section.push_back(clipped(line, screen_.columns));
    left_ -= section.size();
  }

  /// Puts an empty line before a section that has any text.
  void set_apart(TextLines& section) {
    if (left_ == 0 || section.empty()) return;
    --left_;
    section.emplace(section.begin());
  }

 private:
  const Screen& screen_;
  size_t left_;
};

}  // namespace

TextLines screen_lines(const RunView& view, const std::string& folder, const Screen& screen) {
  constexpr size_t kFewestStepRows = 3;
  RowBudget budget(screen);
  TextLines top, steps, figures, ranks, remarks, bottom;
  budget.add_text(headline_of(view, folder), top);
  for (const Remark& alert : alerts_of(view)) budget.add_text(alert.text, top, true);
  if (view.has_closed) budget.add_text(farewell_of(view, folder), bottom);
  budget.set_table(step_table(view, std::min(kFewestStepRows, budget.rows_for_table(kStepHeadings)),
                              screen.columns),
                   steps);
  for (const std::string& line : recent_figures(view)) budget.add_text(line, figures);
  budget.set_apart(figures);
  for (const Remark& finding : finding_remarks(view)) budget.add_text(finding.text, remarks, true);
  budget.set_apart(remarks);
  budget.set_table(
      rank_table(view, std::min(kMostRankRows, budget.rows_for_table(1)), screen.columns), ranks);
  const bool has_findings = !remarks.empty();
  for (const Remark& note : note_remarks(view)) budget.add_text(note.text, remarks);
  if (!has_findings) budget.set_apart(remarks);
  budget.set_apart(bottom);
  // The rows that are left go to more steps.
  budget.set_table({}, steps);
  budget.set_table(step_table(view, std::min(kMostStepRows, budget.rows_for_table(kStepHeadings)),
                              screen.columns),
                   steps);

  for (const TextLines* section : {&steps, &figures, &ranks, &remarks, &bottom})
    top.insert(top.end(), section->begin(), section->end());
  return top;
}

}  // namespace flopwatch::detail
