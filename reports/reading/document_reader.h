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
  /// Of one object. It is simdjson's limit, and holds a report of five million modules.
  static constexpr size_t kMaxBytes = simdjson::SIMDJSON_MAXSIZE_BYTES;
  /// Of a line that starts no object, and so is read only to explain what is wrong with it.
  static constexpr size_t kMaxOtherBytes = size_t{64} << 20U;
  static constexpr size_t kMaxDepth = 32;

  explicit DocumentReader(std::filesystem::path path);

  /// Valid until the next call. Nothing at the end of the file.
  std::optional<simdjson::dom::object> next();
  /// The same for any but the first, as text. It checks only whether a last line is torn.
  std::optional<std::string_view> next_text();
  /// Closes the file and frees its buffers, until the next object is asked for.
  void rest();
  /// Set if the file has ended in the middle of its last line, which was skipped.
  const std::optional<std::string>& note() const { return note_; }

  /// Names the line on which the last object began.
  [[noreturn]] void fail(const std::string& cause) const { fail_at(first_line_, cause); }
  /// Names the line in it that has this key, and this value too if one does.
  [[noreturn]] void fail_at_member(const std::string& key, const std::string& value,
                                   const std::string& cause) const;

 private:
  void open();
  bool read_object();
  std::optional<simdjson::dom::object> parse(bool is_first);
  bool append_line();
  void append_rest_of_object();
  [[noreturn]] void explain(simdjson::error_code error) const;
  [[noreturn]] void fail_at(int64_t line, const std::string& cause) const;

  const std::filesystem::path path_;
  std::ifstream file_;
  std::streamoff bytes_read_ = 0;  ///< Without the rest of the chunk.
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
