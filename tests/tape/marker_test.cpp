#include "hooks/tape/marker.h"

#include <gtest/gtest.h>

#include "hooks/ownership/attributor.h"
#include "tests/tape/model.h"

namespace flopwatch::detail {
namespace {

using Segments = std::vector<std::pair<ModuleId, Phase>>;

/// One thread in an open step, from its marks to their names.
struct Timed final : MarkListener {
  explicit Timed(bool times_blocks = true) { begin_step(1, times_blocks); }

  void begin_step(uint64_t step, bool times_blocks = true) {
    marks = 0;
    log.open(step, *this, tree);
    attributor.begin_step(tree, costs, times_blocks);
    marker.set_tree(*tree);
    marker.set_habits(attributor.tail_habits());
    marker.begin_step(kMain, step, times_blocks);
  }
  void mark(const Mark& /*mark*/) override { ++marks; }
  void name(std::span<const SegmentName> /*names*/) override {}

  size_t enter(ModuleId module) {
    const size_t depth = marker.enter(module, at, /*is_ruled=*/false);
    tape.append(at, tape::Enter{module});
    return depth;
  }
  /// Returns its node.
  uint64_t multiply(const Weight* weight = nullptr) {
    ++at.next_node;
    marker.before_product(weight, at);
    tape.append(at, tape::Product{.work = {2}, .weight = weight, .needs_gradient = true});
    marker.after_product(at);
    return at.next_node - 1;
  }
  uint64_t call(ModuleId module) {
    const size_t depth = enter(module);
    const uint64_t node = multiply();
    marker.exit(depth, at);
    tape.append(at, tape::Exit{depth});
    return node;
  }
  void backward(std::initializer_list<uint64_t> nodes) {
    const Position first = in_node(*nodes.begin());
    tape.append(first, marker.begin_pass(first, /*caller_waits=*/false).value());
    for (const uint64_t node : nodes) marker.follow_node(in_node(node));
    tape.append({}, log.end_pass(0));
  }
  /// Ends the step. Segments that only go on from the one before are left out.
  Segments segments() {
    log.close();
    attributor.read(kMain, tape);
    const StepCounts counts = attributor.end_step();
    EXPECT_EQ(counts.segments.size(), marks);
    Segments joined;
    for (const auto& [number, segment] : counts.segments) {
      const std::pair name(segment.owner, segment.phase);
      if (joined.empty() || joined.back() != name) joined.push_back(name);
    }
    return joined;
  }

  SharedTree tree = small_tree();
  const PeakCosts costs;
  MarkLog log;
  Tape tape;
  Marker marker{log, tape};
  Attributor attributor;
  Position at{.grad_mode = true};
  size_t marks = 0;
};

TEST(Marker, OnlyTimedModulesTakeAMark) {
  Timed timed;
  timed.enter(kNet);
  timed.call(kHead);
  EXPECT_EQ(timed.marks, 1);
  timed.call(kFirst);
  EXPECT_EQ(timed.segments(), (Segments{{kNet, kForward}, {kFirst, kForward}, {kNet, kForward}}));
}

TEST(Marker, BackwardTimeGoesToWhoeverMadeTheNode) {
  Timed timed;
  timed.enter(kNet);
  const uint64_t first = timed.call(kFirst);
  const uint64_t second = timed.call(kSecond);
  timed.backward({second, kAccumulatingNode, first});
  const Segments all = timed.segments();
  EXPECT_EQ(Segments(all.end() - 3, all.end()),
            (Segments{{kSecond, kBackward}, {kFirst, kBackward}, {kNet, kForward}}));
}

TEST(Marker, WithoutBlockTimesAModelTakesOneMarkInEachPhase) {
  Timed timed(/*times_blocks=*/false);
  timed.enter(kNet);
  const uint64_t first = timed.call(kFirst);
  const uint64_t second = timed.call(kSecond);
  timed.backward({second, first});
  EXPECT_EQ(timed.marks, 3);
  EXPECT_EQ(timed.segments(), (Segments{{kNet, kForward}, {kNet, kBackward}, {kNet, kForward}}));
}

TEST(Marker, ATailThatAlwaysStaysInItsBlockLosesItsMark) {
  const Weight query{.owners = {kQuery}}, key{.owners = {kKey}}, mlp{.owners = {kMlp}};
  const Segments expected{{kFirst, kForward}, {kSecond, kForward}, {kOutside, kForward}};
  Timed timed;
  for (const Weight* weight : {&query, &key, &mlp}) timed.multiply(weight);
  EXPECT_EQ(timed.marks, 6);  // One before each weight, and one after it.
  EXPECT_EQ(timed.segments(), expected);

  timed.begin_step(2);
  for (const Weight* weight : {&query, &key, &mlp}) timed.multiply(weight);
  EXPECT_EQ(timed.marks, 4);
  EXPECT_EQ(timed.segments(), expected);
}

TEST(Marker, AThreadThatOutlivesItsStepLeavesTheTimerAlone) {
  Timed timed;
  timed.enter(kNet);
  timed.log.close();
  timed.call(kFirst);
  timed.log.open(2, timed, timed.tree);
  timed.call(kSecond);
  EXPECT_EQ(timed.marks, 1);
}

}  // namespace
}  // namespace flopwatch::detail
