#include "hooks/tape/marker.h"

#include <gtest/gtest.h>

#include "tests/tape/model.h"

namespace flopwatch::detail {
namespace {

using Segments = std::vector<std::pair<ModuleId, Phase>>;

/// A marker in an open step, and what its timer has been told.
struct Timed final : MarkListener {
  Timed() {
    log.open(1, *this, tree);
    marker.begin_step(kMain, 1);
    marker.set_tree(*tree);
  }

  void begin_segment(const Boundary& boundary) override {
    heard.emplace_back(boundary.begun.owner, boundary.begun.phase);
  }
  void reassign(size_t number, ModuleId owner, Doubt /*doubt*/) override {
    heard.at(number).first = owner;
  }

  /// A call of `module` that makes one node. Returns that node.
  uint64_t call(ModuleId module) {
    const size_t depth = marker.enter(module, at, /*is_ruled=*/false);
    ++at.next_node;
    marker.before_product(nullptr, at);
    marker.after_product(at);
    marker.exit(depth, at);
    return at.next_node - 1;
  }

  /// Without those that only go on from the one before.
  Segments segments() const {
    Segments joined;
    std::ranges::unique_copy(heard, std::back_inserter(joined));
    return joined;
  }

  SharedTree tree = small_tree();
  MarkLog log;
  Marker marker{log};
  Position at;
  Segments heard;
};

TEST(Marker, OnlyTimedModulesBeginASegment) {
  Timed timed;
  timed.marker.enter(kNet, timed.at, /*is_ruled=*/false);
  timed.call(kHead);
  EXPECT_EQ(timed.heard.size(), 1);
  timed.call(kFirst);
  EXPECT_EQ(timed.segments(), (Segments{{kNet, kForward}, {kFirst, kForward}, {kNet, kForward}}));
}

TEST(Marker, BackwardTimeGoesToWhoeverMadeTheNode) {
  Timed timed;
  const uint64_t first = timed.call(kFirst);
  const uint64_t second = timed.call(kSecond);
  const size_t in_forward = timed.heard.size();
  EXPECT_TRUE(timed.marker.begin_pass(in_node(second), /*caller_waits=*/false));
  timed.marker.follow_node(in_node(second));
  timed.marker.follow_node(in_node(kAccumulatingNode));
  timed.marker.follow_node(in_node(first));
  timed.log.end_pass(0);
  EXPECT_EQ(Segments(timed.heard.begin() + static_cast<ptrdiff_t>(in_forward), timed.heard.end()),
            (Segments{{kSecond, kBackward}, {kFirst, kBackward}, {kOutside, kForward}}));
}

TEST(Marker, AThreadThatOutlivesItsStepLeavesTheTimerAlone) {
  Timed timed;
  timed.marker.enter(kNet, timed.at, /*is_ruled=*/false);
  timed.log.close();
  timed.call(kFirst);
  timed.log.open(2, timed, timed.tree);
  timed.call(kSecond);
  EXPECT_EQ(timed.heard, (Segments{{kNet, kForward}}));
}

}  // namespace
}  // namespace flopwatch::detail
