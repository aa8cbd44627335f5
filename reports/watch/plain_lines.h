#pragma once

#include <map>
#include <set>

#include "reports/watch/run_view.h"

namespace flopwatch::detail {

/// Tells of a run in lines for a pipe or a file: each step once, and all else when it is new.
class PlainLines {
 public:
  explicit PlainLines(std::string folder) : folder_(std::move(folder)) {}

  /// Printable lines, each with its line break. Empty if the view has nothing new.
  std::string news_in(const RunView& view);

 private:
  /// What has been said of the present run.
  struct Told {
    int64_t serial = 0;
    int64_t last_step = 0;
    int64_t step_before_last = 0;
    bool has_closed = false;
    std::map<std::string, int64_t> remarks = {};  ///< The last step at which each subject held.
  };

  void add_steps(const RunView& view, std::vector<std::string>& lines);
  void add_remarks(const std::vector<Remark>& remarks, std::vector<std::string>& lines);

  const std::string folder_;
  Told told_;
  bool is_waiting_ = false;
  std::set<std::string> alerts_;  ///< The subjects of those in the last view.
};

}  // namespace flopwatch::detail
