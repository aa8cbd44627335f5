// Tells flopwatch's files from those of other programs, which may share the output folder.
#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <map>
#include <set>

#include "common/notice.h"
#include "flopwatch/report.h"

namespace flopwatch::detail {

/// Whether flopwatch has written the file, going by its name and its first bytes. Like all that
/// follows, it throws std::system_error if the disk does not answer as it should.
bool is_own_file(const std::filesystem::path& path);

/// The files of the run in `folder`, with its steps last.
std::vector<std::filesystem::path> own_files_in(const std::filesystem::path& folder);

/// Names and writes the files of one run, in a folder that holds no earlier run.
///
/// A file has its usual name until another program's file is found under that. From then on it has
/// its other name: "trace.json" becomes "flopwatch.trace.json".
class OwnFiles {
 public:
  explicit OwnFiles(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }
  /// Where the file of this usual name may be written now.
  std::filesystem::path place_of(const std::string& name);
  /// Does the same for all files that are written whole, so that one warning names them all.
  void look_for_others();
  /// A reader sees the old file or the new one, never a part.
  void replace(const std::string& name, absl::FunctionRef<void(std::ostream&)> write);

  /// It says which files have taken their other names since the last call, if any have.
  std::optional<Notice> take_warning();

 private:
  bool is_taken(const std::string& name) const;

  const std::filesystem::path folder_;
  std::map<std::string, uintmax_t> sizes_;  ///< Of what `replace` has written.
  std::set<std::string> renamed_;
  std::vector<std::string> newly_renamed_;
};

}  // namespace flopwatch::detail
