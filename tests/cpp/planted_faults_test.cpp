// A fault at each call with which a run's writer changes the disk.
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <cstdarg>
#include <thread>

#include "profiler/support/waiting.h"
#include "reports/html/page.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test::planted {
namespace {

enum class Fault : uint8_t { none, kill, full_disk, no_descriptors };

// A child process and the test share it.
struct Trial {
  Fault fault = Fault::none;
  bool lasts = false;  // Otherwise it is over after one further call.
  int at_call = 0;
  std::atomic<int> calls = 0;
  std::atomic<int> finished_steps = 0;
  std::array<char, 512> warnings = {};
};

constexpr int kSteps = 3;
Trial* trial_of_child = nullptr;

void limit_descriptors(rlim_t most) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = most;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns whether the disk is full for this call.
bool meets_fault() {
  if (!trial_of_child || gettid() == getpid()) return false;
  Trial& trial = *trial_of_child;
  const int since = trial.calls++ - trial.at_call;
  const bool is_on = since == 0 || (since > 0 && trial.lasts);
  if (trial.fault == Fault::kill && is_on) kill(getpid(), SIGKILL);
  if (trial.fault == Fault::no_descriptors && is_on) limit_descriptors(0);
  if (trial.fault != Fault::full_disk || !is_on) return false;
  errno = ENOSPC;
  return true;
}

void run_with(Trial& trial, const fs::path& folder) {
  testing::internal::CaptureStderr();
  trial_of_child = &trial;
  std::atomic<bool> has_ended = false;
  std::thread mender([&] {
    for (; !has_ended && !trial.lasts; std::this_thread::sleep_for(std::chrono::milliseconds(20)))
      limit_descriptors(256);
  });
  Profiler profiler({.output = folder, .warmup_steps = 0});
  for (int i = 1; i <= kSteps; ++i) {
    profiler.step().log("trial", i);
    ++trial.finished_steps;
    // So each step has a write of its own.
    const auto is_written = [&] {
      std::ifstream file(folder / "steps.jsonl");
      return std::count(std::istreambuf_iterator<char>(file), {}, '\n') > i;
    };
    const bool is_sure = trial.fault == Fault::none || trial.fault == Fault::kill;
    detail::wait_until(is_written, std::chrono::milliseconds(is_sure ? 60'000 : 50));
  }
  profiler.close();
  has_ended = true;
  mender.join();
  std::string said;
  for (const Warning& warning : profiler.report().warnings) said += warning.message;
  said.copy(trial.warnings.data(), trial.warnings.size() - 1);
  limit_descriptors(256);
  testing::internal::GetCapturedStderr();
}

// The lines of all steps in or below `folder` that have logged `key`.
int64_t steps_with(const std::string& key, const fs::path& folder) {
  int64_t steps = 0;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    std::ifstream file(path.filename() == "steps.jsonl" ? path : "");
    for (std::string line; std::getline(file, line);)
      steps += !file.eof() && has_text(line, '"' + key + '"') ? 1 : 0;
  }
  return steps;
}

// Runs a trial for each call, each in a folder that holds an earlier run, which must survive.
void plant(Fault fault, bool lasts,
           const std::function<void(const Trial&, const fs::path&)>& check) {
  constexpr int kMostTrials = 128;
  const ScratchFolder scratch;
  void* memory = mmap(nullptr, sizeof(Trial) * kMostTrials, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* trials = new (memory) Trial[kMostTrials];
  const auto folder_of = [&](int i) { return scratch.path / std::to_string(i); };
  const auto start = [&](int i) {
    Profiler({.output = folder_of(i)}).step().log("earlier", 1);
    if (fork() != 0) return;
    run_with(trials[i], folder_of(i));
    _exit(0);
  };
  start(0);
  wait(nullptr);
  const int calls = trials[0].calls;
  ASSERT_GT(calls, 20);
  ASSERT_LT(calls, kMostTrials);
  for (int i = 1; i <= calls; ++i) {
    std::tie(trials[i].fault, trials[i].lasts, trials[i].at_call) = std::tuple(fault, lasts, i - 1);
    start(i);
  }
  for (int status = 0; wait(&status) > 0;)
    EXPECT_TRUE(status == 0 || (fault == Fault::kill && status == SIGKILL)) << status;
  for (int i = 1; i <= calls; ++i) {
    SCOPED_TRACE(
        absl::StrCat("at call ", i - 1, ", with the warnings: ", trials[i].warnings.data()));
    EXPECT_EQ(steps_with("earlier", folder_of(i)), 1);
    check(trials[i], folder_of(i));
  }
  munmap(memory, sizeof(Trial) * kMostTrials);
}

TEST(PlantedFaults, ThatPassCostNothing) {
  for (const Fault fault : {Fault::full_disk, Fault::no_descriptors}) {
    plant(fault, /*lasts=*/false, [](const Trial& /*trial*/, const fs::path& folder) {
      EXPECT_EQ(steps_with("trial", folder), kSteps);
      EXPECT_TRUE(read(folder).report.is_final);
      for (const char* name : {"report.html", "steps.csv", "modules.csv"})
        EXPECT_TRUE(exists(folder / name)) << name;
    });
  }
}

TEST(PlantedFaults, ThatLastAreCountedInAWarning) {
  for (const Fault fault : {Fault::full_disk, Fault::no_descriptors}) {
    plant(fault, /*lasts=*/true, [](const Trial& trial, const fs::path& folder) {
      const std::string_view said = trial.warnings.data();
      if (const int64_t missing = kSteps - steps_with("trial", folder); missing > 0) {
        EXPECT_TRUE(has_text(said, absl::StrCat("lacks ", missing, " of ", kSteps, " steps")));
      } else {
        EXPECT_FALSE(has_text(said, "lacks"));
        EXPECT_TRUE(exists(folder / "report.html") || has_text(said, "report.html"));
      }
    });
  }
}

TEST(PlantedFaults, ThatKillLeaveAPageAndAFolderToGoOnIn) {
  plant(Fault::kill, /*lasts=*/true, [](const Trial& trial, const fs::path& folder) {
    const int64_t stored = steps_with("trial", folder);
    EXPECT_GE(stored, trial.finished_steps - 1);  // One may have been on its way.
    if (stored > 0) {
      const detail::Run run = read(folder);
      EXPECT_EQ(run.report.summary.steps, stored);
      EXPECT_TRUE(stored == kSteps || has_text(message_of(run.report, "unfinished"), "killed"));
      std::ostringstream page;
      detail::write_html(run, page);
      EXPECT_TRUE(has_text(page.str(), "</html>"));
    }
    Profiler next({.output = folder, .warmup_steps = 0});
    next.step().log("next", 1);
    next.close();
    EXPECT_TRUE(next.report().warnings.empty());
    EXPECT_EQ(steps_with("trial", folder), stored);
    EXPECT_EQ(steps_with("earlier", folder), 1);
  });
}

}  // namespace

// These take the place of the C library's, for the whole program.
// NOLINTBEGIN(misc-use-internal-linkage, modernize-avoid-variadic-functions)
ssize_t write_bytes(int file, const void* bytes, size_t count) __asm__("write");
ssize_t write_pieces(int file, const iovec* pieces, int count) __asm__("writev");
int open_file(const char* path, int flags, ...) __asm__("open");
int rename_file(const char* from, const char* to) __asm__("rename");
int make_folder(const char* path, mode_t mode) __asm__("mkdir");

ssize_t write_bytes(int file, const void* bytes, size_t count) {
  if (meets_fault()) return -1;
  // A large write takes two calls, so that a fault may tear a line.
  const bool is_split = trial_of_child && count > 1000 && count < 4000;
  return syscall(SYS_write, file, bytes, is_split ? count - 500 : count);
}

ssize_t write_pieces(int file, const iovec* pieces, int count) {
  return meets_fault() ? -1 : syscall(SYS_writev, file, pieces, count);
}

int open_file(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return meets_fault() ? -1 : static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

int rename_file(const char* from, const char* to) {
  return meets_fault() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int make_folder(const char* path, mode_t mode) {
  return meets_fault() ? -1 : mkdirat(AT_FDCWD, path, mode);
}
// NOLINTEND(misc-use-internal-linkage, modernize-avoid-variadic-functions)

}  // namespace flopwatch::test::planted
