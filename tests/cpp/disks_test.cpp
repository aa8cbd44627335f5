// Disks, folders and streams that misbehave, and runs that are large in some way.
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <thread>

#include "profiler/output/run_writer.h"
#include "profiler/support/waiting.h"
#include "reports/writing/csv.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

using std::chrono::seconds;

void run_steps(Profiler& profiler, int count) {
  for (int i = 0; i < count; ++i) {
    const StepGuard step = profiler.step();
    add_flops(1);
  }
}

int status_of_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Disks, ThatHangAreGivenUpWithAWarning) {
  const ScratchFolder folder;
  detail::RunWriter writer(folder.path, {}, seconds(1));
  const fs::path pipe = folder.path / "report.json.partial";
  mkfifo(pipe.c_str(), 0600);  // It cannot be opened until somebody reads it.
  writer.add_step(scripted_step(1, 10));
  writer.end_steps();
  Report report;
  report.is_final = false;
  writer.finish(report);
  EXPECT_TRUE(has_text(writer.take_warnings().at(0).message, "has not answered for 1 s"));
  EXPECT_EQ(read(folder.path).report.summary.steps, 1);
  EXPECT_TRUE(has_text(folder.read(pipe), "schema_version"));  // That lets the thread end.
  EXPECT_TRUE(detail::wait_until([&] { return !exists(pipe); }, seconds(30)));
}

TEST(Disks, ThatLagHoldABoundedNumberOfLines) {
  const ScratchFolder folder;
  detail::RunWriter writer(folder.path, {});
  const fs::path pipe = folder.path / "report.json.partial";
  mkfifo(pipe.c_str(), 0600);
  Report interim;
  interim.is_final = false;
  writer.set_report([interim] { return interim; });
  ASSERT_TRUE(detail::wait_until([&] { return !folder.read("steps.jsonl").empty(); }, seconds(30)));
  StepRecord large = scripted_step(1, 10);
  large.logged.resize(1U << 19U);  // It counts as 32 MiB.
  for (; large.step <= 2; ++large.step) writer.add_step(large);
  EXPECT_TRUE(writer.take_warnings().empty());
  writer.add_step(large);
  EXPECT_TRUE(has_text(writer.take_warnings().at(0).message, "cannot keep up"));
  folder.read(pipe);
}

TEST(Disks, LetAJobRestartWhileItsOldWorkerLives) {
  const ScratchFolder folder;
  std::array<int, 2> release{}, has_started{};
  ASSERT_EQ(pipe(release.data()), 0);
  ASSERT_EQ(pipe(has_started.data()), 0);
  status_of_child([&] {
    const Profiler killed({.output = folder.path});
    char byte = 0;
    if (fork() == 0) {
      close(release[1]);
      std::ignore = write(has_started[1], &byte, 1);
      std::ignore = ::read(release[0], &byte, 1);
      _exit(0);
    }
    std::ignore = ::read(has_started[0], &byte, 1);
    kill(getpid(), SIGKILL);
  });
  EXPECT_NO_THROW(Profiler({.output = folder.path}));
  for (const int file : {release[0], release[1], has_started[0], has_started[1]}) close(file);
}

TEST(Disks, GetNothingThatIsPrintedToAClosedStream) {
  const ScratchFolder folder;
  const int status = status_of_child([&] {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) close(stream);
    Profiler profiler({.output = folder.path, .log_every = 1});
    run_steps(profiler, 4);
  });
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read(folder.path).report.summary.steps, 3);
}

TEST(Disks, GetEveryStepAgainIfItsFileIsDeleted) {
  const ScratchFolder folder;
  Profiler profiler({.output = folder.path, .warmup_steps = 0});
  run_steps(profiler, 3);
  ASSERT_TRUE(detail::wait_until([&] { return has_text(folder.read("steps.jsonl"), "\"step\":3"); },
                                 seconds(30)));
  fs::remove(folder.path / "steps.jsonl");
  run_steps(profiler, 2);
  profiler.close();
  EXPECT_EQ(std::ranges::count(folder.read("steps.jsonl"), '\n'), 1 + 5);
  EXPECT_EQ(count_warnings(profiler.report(), "write_failed"), 0);
}

TEST(Disks, ThatAreHealthyGetEveryStepHoweverFastTheyCome) {
  const ScratchFolder folder;
  detail::RunWriter writer(folder.path, {});
  StepRecord step = scripted_step(1, 10);
  // Each counts as 4 MiB, and is copied much faster than it is formatted.
  step.logged.resize(1U << 16U, {"x", 1});
  for (; step.step <= 50; ++step.step) writer.add_step(step);
  writer.end_steps();
  EXPECT_EQ(std::ranges::count(folder.read("steps.jsonl"), '\n'), 1 + 50);
}

TEST(Disks, ThatAreFullForAWhileLoseNothing) {
  const ScratchFolder folder;
  const int status = status_of_child([&] {
    Profiler profiler({.output = folder.path, .warmup_steps = 0});
    rlimit room{};
    getrlimit(RLIMIT_FSIZE, &room);
    const rlimit full{3000, room.rlim_max};
    setrlimit(RLIMIT_FSIZE, &full);
    int steps = 0;
    const auto has_warned = [&] {
      run_steps(profiler, 1);
      ++steps;
      return has_text(message_of(profiler.report(), "write_failed"), "is tried again");
    };
    if (!detail::wait_until(has_warned, seconds(30))) _exit(1);
    setrlimit(RLIMIT_FSIZE, &room);
    // No further step comes, and the profiler stays open.
    const auto has_caught_up = [&] {
      return std::ranges::count(folder.read("steps.jsonl"), '\n') == 1 + steps &&
             !folder.read("report.json").empty();
    };
    _exit(detail::wait_until(has_caught_up, seconds(30)) ? 0 : 2);
  });
  EXPECT_EQ(status, 0);
}

TEST(Disks, GetColumnsForEveryFrequentKeyAndOnlySomeRareOnes) {
  const ScratchFolder folder;
  Profiler profiler({.output = folder.path});
  for (int i = 0; i < 10'000; ++i) {
    StepGuard step = profiler.step();
    step.log("clip " + std::to_string(i), 1);
    if (i >= 8000 && i % 20 == 0) step.log("late", 1);  // In 1% of the steps.
  }
  profiler.close();
  const std::string table = folder.read("steps.csv");
  const std::string header = table.substr(0, table.find('\n'));
  EXPECT_TRUE(header.ends_with(",logged.clip 254,logged.clip 255,logged.late")) << header;
  EXPECT_TRUE(has_text(folder.read("steps.jsonl"), "clip 9999"));
  EXPECT_EQ(count_warnings(read(folder.path).report, "rare_keys"), 1);
  EXPECT_EQ(folder.read("report.json"), profiler.report().to_json());
  std::ostringstream again;
  EXPECT_TRUE(detail::write_steps_csv(folder.path / "steps.jsonl", again));
  EXPECT_TRUE(again.str() == table);
}

TEST(Disks, HoldAReportOfAnySizeThatCanBeReadBack) {
  const ScratchFolder folder;
  Report report;
  report.summary.steps = 1;
  for (int i = 0; i < 120'000; ++i) {
    ModuleRecord& module = report.modules.emplace_back();
    module.path = "model.layers.experts." + std::to_string(i);
    module.depth = i < 300 ? i : 1;
    module.is_block = true;
  }
  detail::RunWriter(folder.path, {}).finish(report);
  EXPECT_GT(file_size(folder.path / "report.json"), 64U << 20U);
  EXPECT_EQ(read(folder.path).report.modules.size(), 120'000);
  EXPECT_LT(file_size(folder.path / "report.html"), 10'000'000);
  EXPECT_TRUE(has_text(folder.read("report.html"), "5,000 of 120,000 modules"));
}

}  // namespace
}  // namespace flopwatch::test
