#pragma once

#include <simdjson.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "reports/reading/bad_file.h"

namespace flopwatch::detail {

/// Reads the JSON objects of a file in turn: one on each line, or indented over many. It skips a
/// byte-order mark and blank lines. Every method throws BadFile.
class DocumentReader {
 public:
  static constexpr size_t kMaxBytes = size_t{64} << 20U;  ///< Of one object.
  static constexpr size_t kMaxDepth = 32;

  explicit DocumentReader(std::filesystem::path path);

  /// Valid until the next call. Nothing at the end of the file.
  std::optional<simdjson::dom::object> next();
  /// Set if the file has ended in the middle of its last line, which was skipped.
  const std::optional<std::string>& note() const { return note_; }

  /// Names the line on which the last object began.
  [[noreturn]] void fail(const std::string& cause) const { fail_at(first_line_, cause); }
  /// Names the line in it that has this key, and this value too if one does.
  [[noreturn]] void fail_at_member(const std::string& key, const std::string& value,
                                   const std::string& cause) const;

 private:
  bool append_line();
  void append_rest_of_object();
  [[noreturn]] void explain(simdjson::error_code error) const;
  [[noreturn]] void fail_at(int64_t line, const std::string& cause) const;

  const std::filesystem::path path_;
  std::ifstream file_;
  std::string chunk_;
  size_t read_in_chunk_ = 0;

  simdjson::dom::parser parser_;
  std::string text_;
  int64_t lines_ = 0;
  int64_t first_line_ = 1;
  bool has_line_break_ = false;  ///< At the end of `text_`.
  bool is_first_ = true;
  bool is_indented_ = false;
  std::optional<std::string> note_;
};

}  // namespace flopwatch::detail
