#pragma once

#include "hooks/face.h"
#include "profiler/session/instruments.h"
#include "profiler/session/publisher.h"
#include "profiler/steps/logged_value.h"
#include "profiler/steps/step_assembler.h"

namespace flopwatch::detail {

/// A step as the loop has ended it.
struct StepEnd {
  StepLabel label;
  std::vector<std::pair<std::string, LoggedValue>> logged = {};
  bool is_dropped = false;
};

/// Holds what has ended until its times, lengths and logged values have come from the device, and
/// then publishes it.
class StepQueue {
 public:
  struct Item {
    Stretch stretch;
    HostGap gap = {};
    std::optional<StepEnd> end = std::nullopt;  ///< Of the step that ends with the stretch.
    bool is_untimed = false;
    bool is_detailed = true;
  };

  /// It keeps the references.
  StepQueue(Instruments& instruments, Publisher& publisher, WarningLog& warnings)
      : instruments_(instruments), publisher_(publisher), warnings_(warnings) {}

  void push(Item item) { pending_.push_back(std::move(item)); }
  /// Takes the results that are there. Like the next, it never waits.
  void collect();
  /// Also publishes the steps that are complete, which calls the user's callbacks.
  void publish();
  /// Waits for all results, for as long as the device makes progress. A step in doubt waits on,
  /// unless no other will follow.
  void drain(bool is_last);

 private:
  bool collect_oldest(Patience patience);
  void place_in_run(Measured& measured);
  void publish_assembled(bool may_wait);

  Instruments& instruments_;
  Publisher& publisher_;
  WarningLog& warnings_;
  std::deque<Item> pending_;
  Ledger ledger_;
  StepAssembler assembler_;
  double run_ms_ = 0;  ///< Of all stretches and gaps so far.
};

}  // namespace flopwatch::detail
