#include "profiler/marking/step_marker.h"

#include <gtest/gtest.h>

#include <string>

namespace flopwatch::detail {
namespace {

// A letter is a call at a site of its own, and its two cases are two sites that call one model. A
// digit is a loader, and `w` the weights that are updated. A turn ends with `.` a result, `<` a
// backward, or `!` an update, and `~` clears the gradients. The result has a `|` after each turn
// that ends a step.
std::string marked(const std::string& events, bool has_optimizer = true,
                   StepMarker* used = nullptr) {
  using enum StepMarker::Sign;
  StepMarker own(has_optimizer);
  StepMarker& marker = used ? *used : own;
  std::vector<size_t> ends_of_turns;
  for (size_t place = 0; place < events.size(); ++place) {
    const char event = events[place];
    if (event == '~') {
      marker.note_cleared_gradients();
    } else if (event == 'w') {
      marker.visit({.site = 'w', .is_of_weights = true});
    } else if (std::isalnum(event) != 0) {
      const int model = std::isdigit(event) != 0 ? 0 : std::tolower(event);
      marker.visit({static_cast<uint64_t>(event), model, model});
    } else {
      ends_of_turns.push_back(place);
      marker.end_turn(event == '.' ? result : (event == '<' ? backward : update));
    }
  }
  marker.finish();
  std::string text = events;
  size_t inserted = 0;
  for (const auto [turn, ends_step] : marker.take_cuts()) {
    if (ends_step) text.insert(ends_of_turns.at(turn) + ++inserted, "|");
  }
  return text;
}

std::string repeated(const std::string& text, size_t times) {
  std::string whole;
  for (size_t i = 0; i < times; ++i) whole += text;
  return whole;
}

// `expected` has the events too.
void expect_steps(const std::string& expected, bool has_optimizer = true) {
  std::string events = expected;
  std::erase(events, '|');
  EXPECT_EQ(marked(events, has_optimizer), expected);
}

TEST(StepMarker, EndsAStepAtItsLastUpdateWhenASiteComesRound) {
  expect_steps("a!|a!|a!|");
  expect_steps("a<a<!|aa!|a");             // Micro-batches, and work after the last step.
  expect_steps("gd!e!|gd!e!|");            // A GAN.
  expect_steps("a!!!|a!!!|");              // Shards.
  expect_steps("a!|vva!|a!|vv");           // Validation lies before the next step.
  expect_steps("d!|d!|d!g!|d!|d!|d!g!|");  // An inner loop of updates.
}

TEST(StepMarker, TellsBranchesApartByTheirLoader) { expect_steps("1a!|1b!|1a!|1a!|1b!|"); }

TEST(StepMarker, KeepsTheLastUpdateOfOneLoopOutOfTheNext) { expect_steps("a!|a!|b!|b!|b!|"); }

TEST(StepMarker, TakesASecondUpdateOfAModelForAnotherLoopOnlyIfItsTurnIsNew) {
  expect_steps("aw!|aw!|bw!|");
  expect_steps("aw!|bw!|cw!|");
  expect_steps("aw!bw!g!|aw!bw!g!|");
}

TEST(StepMarker, TakesClearedGradientsWhereNoOptimizerSteps) {
  expect_steps("a<a<|~a<a<|~a<a<|", /*has_optimizer=*/false);
  expect_steps("a<|~a<|~a<|~", /*has_optimizer=*/true);
  // Sharded gradients vanish after each micro-batch.
  expect_steps("a<~a<~a<~!|aaa!|");
  expect_steps("a<a<a<");
}

TEST(StepMarker, SaysWhenAnUpdateComesTooLate) {
  StepMarker marker(/*has_optimizer=*/true);
  marked(repeated("a<~", StepMarker::kMostTurns - 1) + "!a!", true, &marker);
  EXPECT_FALSE(marker.has_cut_too_early());
  StepMarker late(/*has_optimizer=*/true);
  EXPECT_TRUE(marked(repeated("a<~", 100) + "!a!", true, &late).starts_with("a<|~a<|"));
  EXPECT_TRUE(late.has_cut_too_early());
}

TEST(StepMarker, GivesAPipelineAStepForEachSample) {
  expect_steps("a.|a.|a.|", false);
  expect_steps("t.d.d.d.v.|t.d.d.d.v.|", false);
  expect_steps("t.T.d.d.v.|t.T.d.d.v.|", false);       // A negative prompt.
  expect_steps("t.d.d.v.|T.D.D.V.|T.D.D.V.|", false);  // A warm-up from another line.
  expect_steps("a.|a.|b.|b.|", false);
  expect_steps("a<|a<|a<|", false);
}

TEST(StepMarker, KeepsFewTurnsOfALongStepApart) {
  expect_steps(repeated("a" + repeated("!", 200) + "|", 2));
  expect_steps(repeated("t." + repeated("d.", 200) + "v.|", 2), false);
  StepMarker marker(/*has_optimizer=*/true);
  for (int i = 0; i < 200; ++i) marker.end_turn(StepMarker::Sign::update);
  EXPECT_EQ(marker.take_cuts().size(), 200 - StepMarker::kMostTurns);
}

}  // namespace
}  // namespace flopwatch::detail
