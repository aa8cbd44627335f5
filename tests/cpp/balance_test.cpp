#include "reports/text/text_table.h"
#include "tests/cpp/stored_runs.h"

namespace flopwatch::test {
namespace {

struct Share {
  int64_t size;
  double own_ms;
};

// Two ranks, which wait for each other in each of 40 steps.
Report job_of(const std::function<Share(int rank, int step)>& share_of) {
  detail::RankMerger merger;
  for (int number = 1; number <= 40; ++number) {
    const Share shares[] = {share_of(0, number), share_of(1, number)};
    const double ms = std::max(shares[0].own_ms, shares[1].own_ms);
    for (const int rank : {0, 1}) {
      StepRecord step = scripted_step(number, ms, 0, ms - shares[rank].own_ms);
      step.forward_flops *= shares[rank].size;
      step.backward_flops *= shares[rank].size;
      merger.add_step(rank, detail::SummedStep::of(step));
    }
  }
  for (const int rank : {0, 1}) {
    Report report;
    report.run = rank_of(rank, 2);
    merger.add_report(report);
  }
  return std::move(merger).finish().report;
}

std::string uneven_work_in(const Report& report) {
  const auto found = std::ranges::find(report.findings, "uneven_work", &Finding::code);
  return found == report.findings.end() ? "" : found->message;
}

TEST(Balance, UnevenWorkIsNoStragglerAndHasItsGain) {
  for (const bool takes_turns : {false, true}) {
    const Report report = job_of([&](int rank, int step) {
      return rank == (takes_turns ? step % 2 : 1) ? Share{3, 100} : Share{1, 40};
    });
    EXPECT_FALSE(report.job.value().straggler);
    EXPECT_TRUE(has_text(uneven_work_in(report), "has " + detail::percent(0.5) + " more FLOPs"));
    EXPECT_TRUE(has_text(uneven_work_in(report), "30.0 ms a step"));  // Both would take 70 ms.

    const ScratchFolder folder;
    write_file(folder.path / "job.json", report.to_json());
    EXPECT_EQ(uneven_work_in(read(folder.path / "job.json").report), uneven_work_in(report));
  }
}

TEST(Balance, ASlowMachineIsNoUnevenWork) {
  for (const int64_t size : {1, 2, 3}) {
    const Report report =
        job_of([&](int rank, int /*step*/) { return rank == 1 ? Share{size, 200} : Share{2, 20}; });
    EXPECT_EQ(report.job.value().straggler, 1);
    EXPECT_EQ(uneven_work_in(report), "");
  }
}

TEST(Balance, AStragglerIsNotBilledForItsGreaterWork) {
  const Report report =
      job_of([](int rank, int /*step*/) { return rank == 1 ? Share{3, 200} : Share{2, 20}; });
  EXPECT_TRUE(has_text(report.findings.at(0).message, "needs 170 ms more"));  // 200 - 1.5 x 20.
}

TEST(Balance, ASlowMachineShowsThroughUnevenWork) {
  const Report report = job_of([](int rank, int step) {
    const int64_t size = step % 2 == rank ? 9 : 1;
    return Share{size, static_cast<double>(size) * (rank == 1 ? 14 : 10)};
  });
  EXPECT_EQ(report.job.value().straggler, 1);
  EXPECT_NE(uneven_work_in(report), "");
}

TEST(Balance, NothingIsFoundWhereSizesCostNoWait) {
  const std::function<Share(int, int)> jobs[] = {
      // All ranks have their large batches in the same steps.
      [](int /*rank*/, int step) { return step % 2 == 0 ? Share{3, 90} : Share{1, 30}; },
      // The time jitters, whatever the size.
      [](int rank, int step) {
        return Share{step % 2 == rank ? 3 : 1, step / 2 % 2 == rank ? 60.0 : 30.0};
      },
      [](int /*rank*/, int /*step*/) { return Share{0, 30}; }};
  for (const auto& job : jobs) EXPECT_TRUE(job_of(job).findings.empty());
}

}  // namespace
}  // namespace flopwatch::test
