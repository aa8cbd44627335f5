#pragma once

#include <map>

#include "reports/watch/rank_follower.h"

namespace flopwatch::detail {

/// Follows the newest run in a folder, over all its ranks. It only reads, and takes no lock that a
/// starting job could run into.
class RunFollower {
 public:
  explicit RunFollower(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Reads what is new. `now` is in seconds since 1970. Only the first look throws, if the path is
  /// no folder that can be listed, or if it has steps of which none can be read.
  RunView look(double now);

 private:
  /// The ranks of one run that have written their header, by rank.
  using Members = std::map<int, RankFollower*>;
  struct Followed {
    std::filesystem::path folder;  ///< Of the rank that it was first known by.
    RunInfo run;
  };

  void find_folders(bool is_first);
  Members choose_run();
  bool is_whole_job() const { return followed_ && followed_->folder != folder_; }
  void describe_ranks(const Members& members, double now, RunView& view) const;
  void note_detailed_steps(const Members& members, int64_t first, int64_t last);
  void merge_steps(const Members& members, RunView& view);
  std::vector<Remark> damage(const Members& members) const;

  const std::filesystem::path folder_;
  std::map<std::filesystem::path, RankFollower> followers_;  ///< By folder, the top one too.
  std::optional<Followed> followed_;
  int64_t serial_ = 0;
  /// The job's last detailed steps, by number and rank. The recent steps may have none, and what
  /// needs them would come and go.
  std::map<int64_t, std::map<int, SummedStep>> detailed_;
};

}  // namespace flopwatch::detail
