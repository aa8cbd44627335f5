#include "profiler/marking/pass_judge.h"

#include <gtest/gtest.h>

namespace flopwatch::detail {
namespace {

class JudgedLoop {
 public:
  explicit JudgedLoop(MarkedFunctions marked = {}) : judge_(std::move(marked)) {}

  /// A character for each step: `-` lacks the pass, `p` has it, and in `f` its results are used
  /// too. The result has `t` where it was training, `e` evaluation, and `?` where it was left out.
  std::string judge(const std::string& steps, PassJudge::Pass pass = {2, 2}) {
    const PassId training =
        judge_.find({1, 1, /*has_gradients=*/true}, {&loop_, &train_}).value_or(0);
    const PassId other =
        judge_.find(pass, {&other_line_, &wrapper_, &sample_, &train_}).value_or(0);
    std::string verdicts;
    const auto take_verdicts = [&](bool may_wait) {
      while (const auto left_out = judge_.judge(may_wait)) {
        const char kept = steps[verdicts.size()] == '-' ? '-' : 't';
        verdicts += left_out->empty() ? kept : (left_out->at(0).is_evaluation ? 'e' : '?');
        if (!left_out->empty()) name = left_out->at(0).place->function;
      }
    };
    for (int64_t turn = 0; turn < std::ssize(steps); ++turn) {
      if (steps[turn] != '-') judge_.note_visit(other, turn);
      judge_.note_visit(training, turn);
      judge_.note_reached(training);
      if (steps[turn] == 'f') judge_.note_reached(other);
      judge_.note_update();
      judge_.end_step(turn);
      take_verdicts(/*may_wait=*/true);
      EXPECT_GE(verdicts.size() + PassJudge::kLookAhead, turn + 1);
    }
    take_verdicts(/*may_wait=*/false);
    return verdicts;
  }
  std::vector<std::string> unseen() const { return judge_.unseen_functions(); }

  std::string name;

 private:
  const Place loop_{"main", "main", "a.py", 1};
  const Place other_line_{"main", "main", "a.py", 2};
  const Place wrapper_{"inner", "inner", "a.py", 3, Place::Author::user, /*is_wrapper=*/true};
  const Place sample_{"sample", "Trainer.sample", "a.py", 4};
  const Place train_{"run", "run", "a.py", 5};
  PassJudge judge_;
};

TEST(PassJudge, TakesAPassThatFeedsABackwardForTraining) {
  EXPECT_EQ(JudgedLoop().judge("f---p---p"), "t---t---t");
  EXPECT_EQ(JudgedLoop().judge("f---p", {2, 1, false, /*is_in_eval=*/true}), "t---t");
}

TEST(PassJudge, TakesAPassInEvalModeForEvaluationHoweverOftenItRuns) {
  EXPECT_EQ(JudgedLoop().judge("ppppp", {2, 1, false, /*is_in_eval=*/true}), "eeeee");
  EXPECT_EQ(JudgedLoop().judge("-p--p", {2, 2, false, true, /*is_trainee_in_eval=*/true}), "-e--e");
  // A frozen model is always in that mode.
  EXPECT_EQ(JudgedLoop().judge("ppppp", {2, 2, false, /*is_in_eval=*/true}), "ttttt");
}

TEST(PassJudge, LeavesOutWhatItKnowsNothingOfAndNamesIt) {
  JudgedLoop loop;
  EXPECT_EQ(loop.judge("p--pp-p"), "?--?\?-?");
  EXPECT_EQ(loop.name, "sample");
  EXPECT_EQ(JudgedLoop().judge("pp"), "tt");
  EXPECT_EQ(JudgedLoop().judge("--ppp"), "--ttt");
}

TEST(PassJudge, ObeysTheInnermostMark) {
  EXPECT_EQ(JudgedLoop({.training = {"Trainer.sample"}}).judge("p--p"), "t--t");
  JudgedLoop loop({.training = {"main", "missing"}, .evaluation = {"sample"}});
  EXPECT_EQ(loop.judge("ffff"), "eeee");
  EXPECT_EQ(loop.unseen(), std::vector<std::string>{"missing"});
}

}  // namespace
}  // namespace flopwatch::detail
