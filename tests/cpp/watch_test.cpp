// The clock is an argument of each look, so no test here waits.
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "reports/text/text_table.h"
#include "reports/watch/plain_lines.h"
#include "reports/watch/run_follower.h"
#include "reports/watch/screen.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

using detail::Liveness;
using detail::RunView;

// A job's folder, with a watcher on it.
class WatchedJob {
 public:
  explicit WatchedJob(int world_size) : world_size_(world_size) {}

  const fs::path& path() const { return folder_.path; }
  fs::path folder_of(int rank) const {
    return world_size_ > 1 ? path() / ("rank" + std::to_string(rank)) : path();
  }
  RunInfo run_of(int rank) const { return rank_of(rank, world_size_, id, started_at); }

  void begin(int rank) const {
    fs::remove(folder_of(rank) / "report.json");
    write_file(folder_of(rank) / "steps.jsonl", detail::header_line(run_of(rank)) + "\n");
  }
  void begin_all() const {
    for (int rank = 0; rank < world_size_; ++rank) begin(rank);
  }
  void append(int rank, const std::string& text) const {
    std::ofstream(folder_of(rank) / "steps.jsonl", std::ios::app) << text;
  }
  void add_steps(int rank, int64_t first, int64_t last,
                 StepRecord step = scripted_step(0, 10)) const {
    std::string lines;
    for (step.step = first; step.step <= last; ++step.step) lines += detail::step_line(step) + "\n";
    append(rank, lines);
  }
  void write_report(int rank, Report report = {}) const {
    report.run = run_of(rank);
    write_file(folder_of(rank) / "report.json", report.to_json());
  }

  /// Returns the plain lines, and keeps the view.
  std::string look(double seconds_later = 1) {
    view = follower_.look(now_ += seconds_later);
    return lines_.news_in(view);
  }
  std::string screen(size_t columns = 200, size_t rows = 60) const {
    return absl::StrJoin(detail::screen_lines(view, "run", {columns, rows}), "\n");
  }

  const char* id = "first";
  double started_at = 1;
  RunView view;

 private:
  const int world_size_;
  const ScratchFolder folder_;
  detail::RunFollower follower_{folder_.path};
  detail::PlainLines lines_{"run"};
  double now_ = static_cast<double>(std::time(nullptr));
};

std::vector<int64_t> steps_in(const std::string& text) {
  std::vector<int64_t> numbers;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(text, '\n'))) {
    if (line.starts_with("step ")) numbers.push_back(std::stoll(line.substr(5)));
  }
  return numbers;
}

std::vector<int64_t> from_to(int64_t first, int64_t last) {
  std::vector<int64_t> numbers(last - first + 1);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// By the kernel's count, for this thread.
int64_t bytes_read_by(const std::function<void()>& body) {
  const auto so_far = [] {
    std::string name;
    int64_t bytes = 0;
    std::ifstream("/proc/thread-self/io") >> name >> bytes;
    return bytes;
  };
  const int64_t before = so_far();
  body();
  return so_far() - before;
}

TEST(Watch, JoinsTheRanksOfTheRecentSteps) {
  WatchedJob job(2);
  job.begin_all();
  for (const int rank : {0, 1}) job.add_steps(rank, 1, 30, scripted_step(0, 500));
  StepRecord slower = scripted_step(0, 20, 5);
  slower.loop_ms.forward = 5;
  slower.loop_ms.backward = 15;
  job.add_steps(0, 31, 80, scripted_step(0, 10, 5));
  job.add_steps(1, 31, 80, slower);

  // 2 x 300 GFLOP and 2 x 50 tokens in the slower rank's 20 ms, on two devices of 100 TFLOPS.
  const std::string text = job.look();
  EXPECT_EQ(steps_in(text), from_to(31, 80));
  EXPECT_TRUE(
      has_text(text,
               "step 80 | 2/2 ranks | 20.0 ms | gap 5.00 ms | 30.0 TFLOPS model | MFU 15.0% "
               "| 5000 tokens/s | ms of step and gap: forward 5.00, backward 15.0, other 5.00\n"));
  for (const char* part : {"Mean of the last 50 steady steps: 20.0 ms, and a gap of 5.00 ms",
                           "30.0 TFLOPS model, MFU 15.0%, 5000 tokens/s; 15.0 TFLOPS per device",
                           "By the wall clock: 24.0 TFLOPS model, MFU 12.0%, 4000 tokens/s",
                           "Loop time: backward 60.0%, forward 20.0%, other 20.0%",
                           "Finding (recent steps): The others wait for rank 1, which needs 10.0"})
    EXPECT_TRUE(has_text(job.screen(), part));
  EXPECT_EQ(job.look(), "");
}

TEST(Watch, ShowsAStepOnceEveryRankHasIt) {
  WatchedJob job(2);
  EXPECT_EQ(job.look(), "run: waiting for the first step of a run\n");
  EXPECT_EQ(job.look(1000), "");
  job.begin(0);
  job.add_steps(0, 1, 200);
  EXPECT_TRUE(steps_in(job.look()).empty());
  job.begin(1);
  job.add_steps(1, 1, 120);
  EXPECT_EQ(steps_in(job.look()), from_to(1, 120));
  job.add_steps(1, 121, 203);
  EXPECT_EQ(steps_in(job.look()), from_to(121, 200));
  EXPECT_EQ(job.view.recent.summary.steps, 50);
  EXPECT_EQ(job.view.recent.summary.forward_flops, 200 * kGiga);
}

TEST(Watch, ReadsNoMoreOfALongRunThanOfAShortOne) {
  if (!fs::exists("/proc/thread-self/io")) GTEST_SKIP() << "this kernel does not count reads";
  const auto line_bytes = std::ssize(detail::step_line(scripted_step(1'000'000, 10)));
  std::vector<int64_t> first_looks;
  for (const int64_t steps : {200, 1'000'000}) {
    WatchedJob job(1);
    job.begin(0);
    job.add_steps(0, 1, 100);
    // A hole takes the place of the steps between, and costs as much to read.
    const fs::path file = job.path() / "steps.jsonl";
    fs::resize_file(file, fs::file_size(file) + ((steps - 200) * line_bytes));
    job.add_steps(0, steps - 99, steps);
    first_looks.push_back(bytes_read_by([&] { job.look(); }));
    EXPECT_EQ(job.view.steps.back().number, steps);
    EXPECT_EQ(job.view.steps.size(), 50);
    EXPECT_LT(bytes_read_by([&] { job.look(); }), 200);  // That is the count's own file.
    job.add_steps(0, steps + 1, steps + 3);
    EXPECT_LT(bytes_read_by([&] { job.look(); }), (3 * line_bytes) + 2048 + 200);
    EXPECT_EQ(job.view.steps.back().number, steps + 3);
  }
  EXPECT_GT(first_looks[0], 50 * line_bytes);
  EXPECT_NEAR(first_looks[1], first_looks[0], 200);
}

TEST(Watch, SaysWhenARankHasStoppedWriting) {
  WatchedJob job(2);
  job.begin_all();
  for (const int rank : {0, 1}) job.add_steps(rank, 1, 5);
  job.look();
  job.add_steps(0, 6, 7);
  EXPECT_EQ(job.look(5), "");
  job.add_steps(0, 8, 8);
  const std::string text = job.look(7);
  EXPECT_TRUE(has_text(text, "Rank 1 has stopped writing: nothing has come for 1"));
  EXPECT_TRUE(has_text(text, "step 8 | 1/2 ranks | 10.0 ms"));
  EXPECT_TRUE(has_text(job.screen(), "8 steady steps (3 without some rank)"));
  EXPECT_EQ(job.look(), "");
  EXPECT_EQ(job.look(19),
            "Ranks 0 to 1 have stopped writing: nothing has come for 20 s, since step 8. Rank 1 "
            "stopped first, after step 5.\n");
  job.write_report(0);
  job.look();
  EXPECT_EQ(job.view.ranks[0].liveness, Liveness::closed);
  EXPECT_FALSE(job.view.has_closed);
}

TEST(Watch, IsPatientWithLongStepsAndWithPausesThatItHasSeen) {
  WatchedJob job(1);
  job.look();
  job.begin(0);
  job.add_steps(0, 1, 3, scripted_step(0, 60'000));
  job.look();
  EXPECT_EQ(job.look(299), "");
  EXPECT_TRUE(has_text(job.look(2), "The run has stopped writing: nothing has come for 5 min"));
  job.add_steps(0, 4, 200);
  job.look();
  job.add_steps(0, 201, 201, scripted_step(0, 10, 100'000));
  job.look();
  EXPECT_EQ(job.look(149), "");
  EXPECT_TRUE(has_text(job.look(2), "stopped writing"));
}

TEST(Watch, SeesAtOnceThatAJobDiedLongAgo) {
  WatchedJob job(1);
  job.begin(0);
  job.add_steps(0, 1, 3);
  EXPECT_TRUE(has_text(job.look(3 * 3600), "nothing has come for 3 h, since step 3."));
}

TEST(Watch, NamesRanksThatAreMissingOrFarBehind) {
  WatchedJob job(4);
  for (const int rank : {0, 1}) job.begin(rank);
  job.add_steps(0, 1, 200);
  job.add_steps(1, 1, 20);
  const std::string text = job.look();
  EXPECT_TRUE(has_text(text, "Ranks 2 to 3 have no steps in this run."));
  EXPECT_TRUE(has_text(text, "Rank 1 is far behind, at step 20."));
  EXPECT_TRUE(has_text(text, "step 200 | 1/4 ranks"));
}

TEST(Watch, EndsOnceEveryRankHasClosed) {
  WatchedJob job(2);
  job.begin_all();
  for (const int rank : {0, 1}) job.add_steps(rank, 1, 3);
  job.write_report(0);
  Report interim;
  interim.is_final = false;
  job.write_report(1, interim);
  job.look();
  EXPECT_FALSE(job.view.has_closed);
  job.add_steps(1, 4, 4);
  job.write_report(1);
  const std::string text = job.look();
  EXPECT_TRUE(job.view.has_closed);
  EXPECT_TRUE(has_text(text, "Rank 0 has closed early, after step 3."));
  EXPECT_TRUE(has_text(text, "The run has closed after step 4."));

  detail::RunFollower of_one_rank(job.folder_of(1));
  const RunView alone = of_one_rank.look(0);
  EXPECT_TRUE(alone.has_closed);
  EXPECT_EQ(alone.recent.summary.tflops_model, 30);
}

TEST(Watch, TellsAFailureAndAnOldRunFromANormalEnd) {
  WatchedJob job(2);
  job.begin_all();
  StepRecord failed = scripted_step(0, 10);
  failed.status = Status::failed;
  job.add_steps(0, 1, 3);
  job.add_steps(1, 1, 2);
  job.add_steps(1, 3, 3, failed);
  for (const int rank : {0, 1}) job.write_report(rank);
  const std::string text = job.look(3 * 3600);
  EXPECT_TRUE(has_text(text, "Rank 1 has failed in step 3."));
  EXPECT_TRUE(has_text(text, "The run has closed after step 3, 3 h ago."));
}

TEST(Watch, LeavesALateRanksGapOutOfTheDevicesTime) {
  WatchedJob job(2);
  job.begin_all();
  StepRecord waiting = scripted_step(0, 90, 0);
  StepRecord late = scripted_step(0, 10, 80);
  waiting.device_ms = late.device_ms = {.products = 6, .other_ops = 4, .communication = 0};
  waiting.device_ms.communication = 80;
  job.add_steps(0, 1, 5, waiting);
  job.add_steps(1, 1, 5, late);
  job.look();
  EXPECT_TRUE(
      has_text(job.screen(), "Device time: communication 80.0%, products 12.0%, other ops 8.0%"));
}

TEST(Watch, FollowsARestartIntoTheSameFolder) {
  for (const char* later_id : {"second", "first"}) {
    WatchedJob job(2);
    job.begin_all();
    for (const int rank : {0, 1}) job.add_steps(rank, 1, 3);
    job.write_report(1);
    job.look();

    // The files keep their inodes here, and are longer than before by the next look.
    std::tie(job.id, job.started_at) = std::pair(later_id, 2);
    job.begin_all();
    for (const int rank : {0, 1}) job.add_steps(rank, 1, 5, scripted_step(0, 40));
    const std::string text = job.look();
    EXPECT_TRUE(has_text(text, ", restarted\n"));
    EXPECT_EQ(steps_in(text), from_to(1, 5));
    EXPECT_EQ(job.view.recent.summary.time_ms, 40);
    EXPECT_EQ(job.view.ranks[1].liveness, Liveness::writing);
  }
}

TEST(Watch, NeverMixesARestartWithWhatIsLeftOfTheRunBefore) {
  WatchedJob job(2);
  job.begin_all();
  for (const int rank : {0, 1}) job.add_steps(rank, 1, 3);
  job.write_report(1);
  job.look();

  const fs::path steps = job.folder_of(0) / "steps.jsonl";
  write_file(steps, "");
  fs::last_write_time(steps, fs::last_write_time(steps) + std::chrono::seconds(1));
  EXPECT_EQ(job.look(60), "run: waiting for the first step of a run\n");
  EXPECT_FALSE(job.view.has_closed);
  std::tie(job.id, job.started_at) = std::pair("second", 2);
  job.begin(0);
  job.add_steps(0, 1, 2);
  EXPECT_TRUE(steps_in(job.look()).empty());
  job.add_steps(0, 3, 3);
  EXPECT_TRUE(has_text(job.look(11), "step 3 | 1/2 ranks"));
}

TEST(Watch, WaitsForTheRestOfALineWhereverItIsCut) {
  WatchedJob job(1);
  const std::string lines =
      detail::header_line(job.run_of(0)) + "\n" + detail::step_line(scripted_step(1, 10)) + "\r\n";
  write_file(job.path() / "steps.jsonl", "");
  std::string text;
  for (const char byte : lines) {
    job.append(0, {byte});
    text += job.look(0);
    ASSERT_TRUE(job.view.damage.empty()) << job.view.damage[0].text;
  }
  EXPECT_EQ(steps_in(text), from_to(1, 1));
}

TEST(Watch, LeavesDamagedLinesOutAndSaysSo) {
  WatchedJob job(1);
  job.begin(0);
  job.add_steps(0, 1, 1);
  job.append(0, std::string(3000, '\0') + "\n{\"step\": 2, \"sta\n\n[]\n");
  job.append(0, "{\"step\": 3, \"status\": \"ok\", \"time_ms\": -1}\n");
  job.add_steps(0, 4, 4);
  const std::string text = job.look();
  EXPECT_EQ(steps_in(text), (std::vector<int64_t>{1, 4}));
  EXPECT_TRUE(has_text(text, R"(4 damaged lines were left out. The last: "time_ms" must be)"));

  job.add_steps(0, 9'000'005, 9'000'005);
  job.look();
  job.add_steps(0, 6, 8);
  EXPECT_EQ(steps_in(job.look()), from_to(6, 8));
}

TEST(Watch, GoesOnWithoutARankThatCannotBeRead) {
  WatchedJob job(2);
  job.begin(0);
  job.add_steps(0, 1, 60);
  write_file(job.folder_of(0) / "report.json", "{\n");
  write_file(job.folder_of(1) / "steps.jsonl", "step,ms\n");
  const std::string text = job.look();
  EXPECT_TRUE(has_text(text, "rank1/steps.jsonl, line 1: this is no JSON object"));
  EXPECT_TRUE(has_text(text, "rank0/report.json, line 1"));
  EXPECT_TRUE(has_text(text, "step 60 | 1/2 ranks"));
  EXPECT_THROW(detail::RunFollower(job.folder_of(1)).look(0), detail::BadFile);
  EXPECT_THROW(detail::RunFollower(job.folder_of(0) / "steps.jsonl").look(0), detail::BadFile);
}

TEST(Watch, MarksLowerBounds) {
  WatchedJob job(2);
  job.begin_all();
  job.add_steps(0, 1, 2);
  job.add_steps(1, 1, 1);
  StepRecord incomplete = scripted_step(0, 10);
  incomplete.flops_source = "incomplete";
  job.add_steps(1, 2, 2, incomplete);
  const std::string text = job.look();
  EXPECT_TRUE(has_text(text, "| 60.0 TFLOPS model | MFU 30.0% | 10000 tokens/s"));
  EXPECT_TRUE(has_text(text, "| ≥60.0 TFLOPS model | MFU ≥30.0% | 10000 tokens/s"));
  for (const char* part :
       {"≥60.0  ≥30.0%", "≥30.0 TFLOPS per device", "Within steps: ≥60.0 TFLOPS model, MFU ≥30.0%",
        "By the wall clock: ≥60.0 TFLOPS model, MFU ≥30.0%"})
    EXPECT_TRUE(has_text(job.screen(), part));
}

TEST(Watch, TakesFindingsFromTheRecentStepsWhereTheyCanTell) {
  WatchedJob job(1);
  job.begin(0);
  StepRecord starved = scripted_step(0, 10, 30);
  starved.loop_ms.data = 30;
  job.add_steps(0, 1, 60, starved);
  Report report;
  report.is_final = false;
  report.findings = {{"data_wait", "It waited.", ""}, {"slow_block", "A block is slow.", ""}};
  job.write_report(0, report);
  const std::string text = job.look();
  EXPECT_TRUE(has_text(text, "(recent steps): Waiting for data takes 30.0 ms a step, 75.0%"));
  EXPECT_TRUE(has_text(text, "(whole run): A block is slow."));

  job.add_steps(0, 61, 120);
  EXPECT_FALSE(has_text(job.look(), "Finding"));
  EXPECT_FALSE(has_text(job.screen(), "ait"));
  EXPECT_TRUE(has_text(job.screen(), "A block is slow."));
}

TEST(Watch, FitsAnyScreenAndKeepsNamesHarmless) {
  const std::string name = "块\033[2J\xC2\x9B\n\a" + std::string(90, 'x');
  WatchedJob job(12);
  RunInfo run = job.run_of(0);
  run.device_name = name;
  job.begin_all();
  write_file(job.folder_of(0) / "steps.jsonl", detail::header_line(run) + "\n");
  for (int rank = 0; rank < 12; ++rank) job.add_steps(rank, 1, 30);
  Report report;
  report.findings = {{"slow_block", name, name}};
  report.warnings = {{name, name}};
  job.write_report(0, report);
  const std::string text = job.look(60);
  EXPECT_TRUE(has_text(text, "Note: 块?[2J???xx"));
  EXPECT_EQ(text.find_first_of("\033\a\x9B"), std::string::npos);

  for (const size_t columns : {1, 7, 40, 80, 300}) {
    for (size_t rows = 2; rows < 70; ++rows) {
      const auto lines = detail::screen_lines(job.view, name, {columns, rows});
      ASSERT_LT(lines.size(), rows);
      for (const std::string& line : lines) {
        ASSERT_LE(detail::column_widths({{line}})[0], columns) << line;
        ASSERT_EQ(line.find_first_of("\033\a\n\x9B"), std::string::npos);
      }
    }
  }
  for (const char* part : {"have stopped writing", "\n30 ", "Within steps", "Finding"})
    EXPECT_TRUE(has_text(job.screen(80, 24), part));
}

}  // namespace
}  // namespace flopwatch::test
