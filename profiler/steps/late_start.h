#pragma once

#include <functional>
#include <thread>

#include "hooks/face.h"

namespace flopwatch::detail {

/// Stands before a timer whose clock is to start only with the first mark of the opening thread.
class LateStart final : public MarkListener {
 public:
  /// It keeps the reference. `start` runs under the hooks' lock, in the midst of an op.
  LateStart(MarkListener& timer, std::function<void()> start)
      : timer_(timer), start_(std::move(start)) {}

  void wait() {
    thread_ = std::this_thread::get_id();
    has_started_ = false;
  }
  bool has_started() const { return has_started_; }

  void mark(const Mark& mark) override {
    if (!has_started_) {
      if (!mark.on_its_thread || std::this_thread::get_id() != thread_) return;
      first_ = mark.number;
      start_();
      has_started_ = true;
    }
    const bool ends_one = mark.ended && *mark.ended >= first_;
    timer_.mark({mark.tree, mark.guess, mark.number - first_,
                 ends_one ? std::optional(*mark.ended - first_) : std::nullopt,
                 mark.on_its_thread});
  }

  void name(std::span<const SegmentName> names) override {
    for (const auto& [number, segment] : names) {
      if (has_started_ && number >= first_)
        timer_.name(std::array{SegmentName(number - first_, segment)});
    }
  }

  void note_graph(bool is_inside) override {
    if (has_started_) timer_.note_graph(is_inside);
  }

 private:
  MarkListener& timer_;
  const std::function<void()> start_;
  std::thread::id thread_;
  std::atomic<bool> has_started_ = false;
  size_t first_ = 0;  ///< The timer numbers the marks from this one.
};

}  // namespace flopwatch::detail
