// A profiler is a guest in the output folder, and in the process.
#include <csignal>
#include <set>
#include <thread>

#include "profiler/output/default_folder.h"
#include "profiler/output/run_writer.h"
#include "profiler/support/waiting.h"
#include "reports/file_names.h"
#include "reports/text/paths.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test::guest {
namespace {

constexpr const char* kNames[] = {"steps.jsonl",  "report.json",  "steps.csv",   "modules.csv",
                                  "products.csv", "findings.csv", "report.html", "trace.json"};

void take_steps(Profiler& profiler, int steps, int64_t flops) {
  for (int i = 0; i < steps; ++i) {
    const StepGuard step = profiler.step();
    add_flops(flops);
  }
}

Report run_in(const fs::path& folder, int64_t flops, int rank = 0, int world_size = 1) {
  Profiler profiler({.output = folder, .warmup_steps = 0, .rank = rank, .world_size = world_size});
  take_steps(profiler, 2, flops);
  profiler.close();
  return profiler.report();
}

void run_job_in(const fs::path& folder, int64_t flops, int world_size) {
  const Variable id("TORCHELASTIC_RUN_ID", std::to_string(flops).c_str());
  // The ranks of a real job have a process each, and so count their runs from the same number.
  static int jobs = 0;
  const fs::path link = folder.parent_path() / ("link" + std::to_string(++jobs));
  create_directories(folder);
  create_directory_symlink(folder, link);
  for (int rank = world_size - 1; rank >= 0; --rank) run_in(link, flops, rank, world_size);
}

int64_t flops_in(const fs::path& folder) { return read(folder).report.summary.forward_flops; }

TEST(OthersFiles, StayAsTheyAreThroughTwoRuns) {
  for (const char* content : {"", "step,loss\n1,0.5\n", R"({"schema_version": 1, "run": {}})"}) {
    const ScratchFolder folder;
    for (const char* name : kNames) write_file(folder.path / name, content);
    write_file(folder.path / "previous", content);
    const Report first = run_in(folder.path, 5);
    run_in(folder.path, 7);
    for (const char* name : kNames) EXPECT_EQ(folder.read(name), content) << name;
    EXPECT_EQ(count_warnings(first, "name_taken"), 1);
    EXPECT_TRUE(has_text(message_of(first, "name_taken"), "flopwatch.steps.jsonl"));
    EXPECT_TRUE(has_text(folder.read("flopwatch.report.html"), "</html>"));
    EXPECT_EQ(flops_in(folder.path), 7);
    EXPECT_EQ(flops_in(folder.path / "flopwatch.previous" / "1"), 5);
  }
}

TEST(OthersFiles, ThatLookALittleLikeOursOrAreStillEmptyStay) {
  const ScratchFolder folder;
  run_in(folder.path, 5);
  const std::map<std::string, std::string> others = {
      {"steps.csv", ""},
      {"report.json.partial", "{"},
      {"trace.json", R"({"displayTimeUnit": "ms", "traceEvents": [{"name": "process_name",
                         "ph": "M", "args": {"name": "trainer"}}]})"}};
  for (const auto& [name, content] : others) write_file(folder.path / name, content);
  Profiler profiler({.output = folder.path});
  std::ofstream log(folder.path / "steps.jsonl", std::ios::app);
  take_steps(profiler, 2, 7);
  profiler.close();
  log << "mine" << std::flush;
  EXPECT_EQ(folder.read("steps.jsonl"), "mine");
  for (const auto& [name, content] : others) {
    EXPECT_TRUE(exists(folder.path / name)) << name;
    EXPECT_EQ(folder.read(name), content) << name;
  }
  EXPECT_EQ(flops_in(folder.path), 7);
}

TEST(OthersFiles, ThatAppearDuringTheRunStayToo) {
  for (const bool is_new_file : {false, true}) {
    for (const std::string name : kNames) {
      const ScratchFolder folder;
      Profiler profiler({.output = folder.path, .warmup_steps = 0});
      take_steps(profiler, 1, 5);
      ASSERT_TRUE(detail::wait_until([&] { return exists(folder.path / "report.json"); },
                                     std::chrono::seconds(30)));
      if (is_new_file) remove(folder.path / name);
      write_file(folder.path / name, "mine");
      take_steps(profiler, 2, 5);
      profiler.close();
      EXPECT_EQ(folder.read(name), "mine");
      EXPECT_TRUE(has_text(message_of(profiler.report(), "name_taken"), "flopwatch." + name));
      // The other program has cut the first step off if it wrote into our file.
      const bool has_lost_one = name == "steps.jsonl" && !is_new_file;
      const std::string steps = folder.read(detail::stored_file(folder.path, "steps.jsonl"));
      EXPECT_EQ(std::ranges::count(steps, '\n'), 1 + (has_lost_one ? 2 : 3)) << name;
      EXPECT_EQ(bool(has_text(message_of(profiler.report(), "write_failed"), "lacks 1 of 3")),
                has_lost_one);
    }
  }
}

TEST(EarlierJobs, StayTogetherWhateverTheNextOnesSize) {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path / "out";
  const int sizes[] = {4, 2, 1, 3, 3};
  for (int job = 0; job < 5; ++job) run_job_in(folder, 100 + job, sizes[job]);
  for (int job = 0; job < 5; ++job) {
    const Report report =
        read(job == 4 ? folder : folder / "previous" / std::to_string(job + 1)).report;
    EXPECT_EQ(report.summary.forward_flops, sizes[job] * (100 + job));
    for (const char* code : {"missing_ranks", "other_run"})
      EXPECT_EQ(count_warnings(report, code), 0) << job;
  }
}

TEST(EarlierJobs, StayTogetherWhenAllRanksStartAtOnce) {
  constexpr int kRanks = 16;
  const ScratchFolder folder;
  for (const char* id : {"first", "second", "third"}) {
    for (int rank = 0; rank < kRanks; ++rank)
      store_rank(folder.path, rank_of(rank, kRanks, id), {scripted_step(1, 10)});
    std::vector<std::thread> ranks;
    ranks.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank)
      ranks.emplace_back([&, rank] { detail::RunWriter(folder.path, rank_of(rank, kRanks)); });
    for (std::thread& rank : ranks) rank.join();
  }
  for (const char* n : {"1", "2", "3"})
    EXPECT_EQ(flops_in(folder.path / "previous" / n), 100 * kGiga * kRanks);
  EXPECT_FALSE(exists(folder.path / "previous" / "4"));
}

TEST(EarlierJobs, OfTheLastReleaseOpenBeforeAndAfterANewOne) {
  // Each rank has trained a Linear(8, 8) on 3 rows, and in the job before on 6.
  constexpr int64_t kRow = int64_t{2} * 8 * 8;
  const ScratchFolder scratch;
  const fs::path folder = scratch.path / "out";
  create_directories(folder);
  fs::copy(FLOPWATCH_TEST_DATA "/4ea9f4a", folder, fs::copy_options::recursive);
  EXPECT_EQ(flops_in(folder), 2 * 3 * kRow);
  const std::string report = read(folder).report.to_json();
  run_job_in(folder, 5, 2);
  EXPECT_EQ(read(folder / "previous" / "1").report.to_json(), report);
  EXPECT_EQ(count_warnings(read(folder).report, "name_taken"), 0);
  for (const char* name : {"steps.csv", "modules.csv", "products.csv", "report.html", "trace.json"})
    EXPECT_TRUE(exists(folder / "previous" / "1" / "rank0" / name)) << name;
  for (const char* rank : {"rank0", "rank1"})
    EXPECT_EQ(flops_in(folder / rank / "previous" / "1"), 6 * kRow);
}

TEST(EarlierJobs, OfTheFirstReleaseMoveWhole) {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path / "out";
  create_directories(folder);
  fs::copy(FLOPWATCH_TEST_DATA "/schema-1", folder, fs::copy_options::recursive);
  const std::string report = read(folder).report.to_json();
  run_job_in(folder, 5, 2);
  EXPECT_EQ(read(folder / "previous" / "1").report.to_json(), report);
}

TEST(DefaultFolders, AreOneForEachJobThatIsRunning) {
  using detail::DefaultFolder;
  const ScratchFolder folder;
  const fs::path usual = folder.path / "run";
  std::optional<DefaultFolder> first(std::in_place, usual, "a");
  const DefaultFolder second(usual, "b");
  EXPECT_EQ(DefaultFolder(usual, "a").path(), usual);
  EXPECT_EQ(second.path(), folder.path / "run-2");
  EXPECT_EQ(DefaultFolder(usual, "c").path(), folder.path / "run-3");
  {
    const DefaultFolder grouped(usual, "d+1");
    EXPECT_EQ(DefaultFolder(usual, "d").path(), grouped.path()) << "it has yet to join the group";
    EXPECT_NE(DefaultFolder(usual, "d+2").path(), grouped.path()) << "two launchers are alike";
  }
  first.reset();
  EXPECT_EQ(DefaultFolder(usual, "b").path(), second.path()) << "a late rank follows the others";
  write_file(usual / ".flopwatch-job-killed", "");
  EXPECT_EQ(DefaultFolder(usual, "c").path(), usual);
  EXPECT_TRUE(is_empty(usual));
  const Profiler by_name({.output = usual});
  EXPECT_EQ(DefaultFolder(usual, "c").path(), folder.path / "run-3");
}

TEST(SharedFiles, HaveNoTextOfAnExceptionAndNoAbsolutePath) {
  const ScratchFolder folder;
  Profiler profiler({.output = folder.path});
  profiler.on_step([](const StepRecord&) { throw std::out_of_range("token SECRET"); });
  testing::internal::CaptureStderr();
  take_steps(profiler, 2, 5);
  profiler.close();
  EXPECT_TRUE(has_text(testing::internal::GetCapturedStderr(), "std::out_of_range: token SECRET"));
  EXPECT_EQ(message_of(profiler.report(), "callback_failed"),
            "an on_step callback failed: std::out_of_range");
  for (const fs::path& file : fs::directory_iterator(folder.path))
    EXPECT_FALSE(has_text(folder.read(file), "SECRET")) << file;

  std::ofstream(folder.path / "steps.jsonl", std::ios::app) << R"({"step": 3)";
  EXPECT_TRUE(message_of(read(folder.path).report, "torn_line").starts_with("steps.jsonl ends"));
  EXPECT_EQ(detail::without_folders("1/2 of \"/home/me/a.so\" (/b/c.so: no) / 3"),
            "1/2 of \"a.so\" (c.so: no) / 3");
}

TEST(Lines, ListWhatRanAndAKilledRunCountsTheRestAsIdle) {
  const ScratchFolder folder;
  Profiler profiler(
      {.output = folder.path, .warmup_steps = 0, .blocks = {"Linear"}, .blocks_every = 1});
  std::vector<nn::Sequential> clients;
  for (int i = 0; i < 4; ++i) {
    clients.emplace_back(nn::Linear(8, 8), nn::Linear(8, 8));
    profiler.attach("client" + std::to_string(i), *clients.back());
  }
  for (int i = 0; i < 8; ++i) {
    {
      const StepGuard step = profiler.step();
      if (i % 4 < 3) clients[i % 4]->forward(torch::ones({3, 8}));
    }
    const StepRecord line = profiler.last_step().value();
    ASSERT_EQ(line.roots.size(), i % 4 < 3 ? 1 : 0);
    ASSERT_EQ(line.blocks.size(), 2 * line.roots.size());
    for (const ModuleRecord& root : line.roots) EXPECT_EQ(root.path.back(), '0' + (i % 4));
  }
  profiler.close();
  remove(folder.path / "report.json");
  const Report killed = read(folder.path).report;
  constexpr int64_t kLinear = int64_t{2} * 3 * 8 * 8;
  EXPECT_EQ(killed.module("client1").forward_flops, 2 * kLinear / 4);
  EXPECT_EQ(killed.module("client1.0").forward_flops, kLinear / 4);
  EXPECT_NEAR(killed.module("client1").forward_ms.value(),
              profiler.report().module("client1").forward_ms.value(), 1e-9);
  EXPECT_EQ(count_warnings(killed, "blocks_sampled"), 0);
}

TEST(OwnThreads, BlockSignals) {
  const auto threads = [] {
    return std::set<fs::path>(fs::directory_iterator("/proc/self/task"), {});
  };
  const ScratchFolder folder;
  // ThreadSanitizer starts a thread of its own with the process's first.
  std::thread([] {}).join();
  const std::set<fs::path> before = threads();
  const Profiler profiler({.output = folder.path});
  static std::atomic<int> deliveries = 0;
  const auto handler = std::signal(SIGURG, [](int) { ++deliveries; });
  int own = 0;
  for (const fs::path& thread : threads()) {
    if (before.contains(thread)) continue;
    ++own;
    tgkill(getpid(), std::stoi(thread.filename()), SIGURG);
  }
  EXPECT_EQ(own, 1);
  EXPECT_FALSE(detail::wait_until([] { return deliveries > 0; }, std::chrono::milliseconds(200)));
  std::ignore = std::signal(SIGURG, handler);
}

}  // namespace
}  // namespace flopwatch::test::guest
