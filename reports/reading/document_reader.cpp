#include "reports/reading/document_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "reports/text/text_table.h"

namespace flopwatch::detail {
namespace {

// It may follow a byte-order mark.
bool starts_object(const std::string& text) {
  return text[std::min(text.find_first_not_of(" \t\r\xEF\xBB\xBF"), text.size())] == '{';
}

// How many more objects a line opens than it closes. No string goes on past a line.
int64_t objects_opened(std::string_view line) {
  int64_t opened = 0;
  bool in_string = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (in_string && line[i] == '\\') {
      ++i;
    } else if (line[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && (line[i] == '{' || line[i] == '}')) {
      opened += line[i] == '{' ? 1 : -1;
    }
  }
  return opened;
}

}  // namespace

DocumentReader::DocumentReader(std::filesystem::path path) : path_(std::move(path)) {}

void DocumentReader::open() {
  file_.open(path_, std::ios::binary);
  if (!file_) throw BadFile(printable(absl::StrCat(path_.string(), ": ", std::strerror(errno))));
  if (bytes_read_ > 0) file_.seekg(bytes_read_);
  if (parser_.allocate(0, kMaxDepth) != simdjson::SUCCESS) throw std::bad_alloc();
}

void DocumentReader::rest() {
  file_.close();
  parser_ = simdjson::dom::parser();
  std::string().swap(text_);
  std::string().swap(chunk_);
  read_in_chunk_ = 0;
}

void DocumentReader::fail_at(int64_t line, const std::string& cause) const {
  throw BadFile(printable(absl::StrCat(path_.string(), ", line ", line, ": ", cause)));
}

void DocumentReader::fail_at_member(const std::string& key, const std::string& value,
                                    const std::string& cause) const {
  const std::string member = absl::StrCat("\"", key, "\":");
  const std::string candidates[] = {absl::StrCat(member, " ", value), member + value, member};
  for (const std::string& text : candidates) {
    const size_t at = text_.find(text);
    if (at == std::string::npos) continue;
    fail_at(first_line_ + std::ranges::count(std::string_view(text_).substr(0, at), '\n'), cause);
  }
  fail(cause);
}

// Not std::getline, which would fill the memory with a file that has no line break.
bool DocumentReader::append_line() {
  const size_t before = text_.size();
  has_line_break_ = false;
  while (!has_line_break_) {
    if (read_in_chunk_ == chunk_.size()) {
      chunk_.resize(size_t{1} << 16U);
      file_.read(chunk_.data(), std::ssize(chunk_));
      if (file_.bad()) fail_at(lines_ + 1, std::strerror(errno));
      chunk_.resize(file_.gcount());
      read_in_chunk_ = 0;
      if (chunk_.empty()) break;
    }
    const size_t end = chunk_.find('\n', read_in_chunk_);
    has_line_break_ = end != std::string::npos;
    const size_t length = (has_line_break_ ? end + 1 : chunk_.size()) - read_in_chunk_;
    text_.append(chunk_, read_in_chunk_, length);
    read_in_chunk_ += length;
    bytes_read_ += static_cast<std::streamoff>(length);
    if (text_.size() > kMaxBytes) fail("this is longer than 4 GiB, which is the limit");
    if (text_.size() > kMaxOtherBytes && !starts_object(text_))
      fail("this is no JSON object, and longer than 64 MiB");
  }
  lines_ += text_.size() > before ? 1 : 0;
  return text_.size() > before;
}

void DocumentReader::append_rest_of_object() {
  int64_t open = objects_opened(text_);
  for (size_t seen = text_.size(); open > 0 && append_line(); seen = text_.size()) {
    is_indented_ = true;
    open += objects_opened(std::string_view(text_).substr(seen));
  }
}

bool DocumentReader::read_object() {
  if (!file_.is_open()) open();
  do {
    text_.clear();
    first_line_ = lines_ + 1;
    if (!append_line()) return false;
    if (lines_ == 1 && text_.starts_with("\xEF\xBB\xBF")) text_.erase(0, 3);
  } while (text_.find_first_not_of(" \t\r\n") == std::string::npos);

  const bool is_first = std::exchange(is_first_, false);
  if (is_first && (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF"))) {
    fail("this is UTF-16; save it as UTF-8");
  }
  if (is_first || is_indented_) append_rest_of_object();
  return true;
}

std::optional<simdjson::dom::object> DocumentReader::next() {
  const bool is_first = is_first_;
  return read_object() ? parse(is_first) : std::nullopt;
}

std::optional<std::string_view> DocumentReader::next_text() {
  if (!read_object() || (!has_line_break_ && !parse(/*is_first=*/false))) return std::nullopt;
  return text_;
}

std::optional<simdjson::dom::object> DocumentReader::parse(bool is_first) {
  text_.reserve(text_.size() + simdjson::SIMDJSON_PADDING);
  simdjson::dom::object object;
  const simdjson::error_code error = parser_.parse(text_).get(object);
  if (error == simdjson::SUCCESS) return object;
  if (is_first || has_line_break_) explain(error);
  note_ = absl::StrCat(path_.string(), " ends in the middle of line ", first_line_,
                       ", which was skipped");
  return std::nullopt;
}

// simdjson does not say where an error is.
void DocumentReader::explain(simdjson::error_code error) const {
  if (error == simdjson::DEPTH_ERROR) fail("this is nested over 32 deep, which is the limit");
  if (!starts_object(text_)) fail("this is no JSON object, so no file of flopwatch");
  try {
    const auto keep_nothing = [](int depth, auto /*event*/, auto& /*value*/) { return depth == 0; };
    std::ignore = nlohmann::json::parse(text_, keep_nothing);
  } catch (const nlohmann::json::parse_error& found) {
    const auto before = std::string_view(text_).substr(0, std::min(found.byte, text_.size()) - 1);
    const std::string what = found.what();
    const size_t cause = what.find(": ") + 2;
    fail_at(first_line_ + std::ranges::count(before, '\n'),
            what.substr(cause, what.find("; last read") - cause));
  } catch (const nlohmann::json::exception&) {
    fail("a number is out of range");
  }
  fail(simdjson::error_message(error));
}

}  // namespace flopwatch::detail
