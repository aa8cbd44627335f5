#include "reports/writing/line_splitter.h"

#include "reports/reading/document_reader.h"
#include "reports/writing/json.h"

namespace flopwatch::detail {
namespace {

// Of the string that begins `at`.
size_t closing_quote(std::string_view line, size_t at) {
  for (++at; at < line.size() && line[at] != '"'; ++at) at += line[at] == '\\' ? 1 : 0;
  return at;
}

// Of the string, list or object that begins `at`.
size_t closing_mark(std::string_view line, size_t at) {
  for (size_t depth = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (c == '"') at = closing_quote(line, at);
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    if (depth == 0) break;
  }
  return at;
}

constexpr std::array<bool, 256> kEndsNumber = [] {
  std::array<bool, 256> ends = {};
  for (const unsigned char c : std::string_view(",} \t\r\n")) ends[c] = true;
  return ends;
}();

// The value that `text` begins with.
inline std::string_view first_value(std::string_view text) {
  if (text.starts_with("null")) return text.substr(0, 4);
  if (text.starts_with('"') || text.starts_with('{') || text.starts_with('['))
    return text.substr(0, closing_mark(text, 0) + 1);
  size_t size = 0;
  while (size < text.size() && !kEndsNumber[static_cast<unsigned char>(text[size])]) ++size;
  return text.substr(0, size);
}

}  // namespace

bool LineSplitter::fits(const Layout& layout, std::string_view line) {
  values_.resize(layout.names.size());
  auto text = layout.texts.begin();
  auto name = layout.names.begin();
  for (std::string_view& value : values_) {
    if (!line.starts_with(*text)) return false;
    line.remove_prefix(text++->size());
    if (!name++->empty() && line.starts_with('{')) return false;
    value = first_value(line);
    line.remove_prefix(value.size());
  }
  return line == layout.texts.back();
}

size_t LineSplitter::end_of_last_value(std::string_view line) const {
  return values_.empty() ? 0 : values_.back().data() + values_.back().size() - line.data();
}

// Goes through the members of an object, and returns where it ends.
size_t LineSplitter::learn(std::string_view line, size_t at, const std::string& prefix,
                           size_t depth) {
  Layout& layout = layouts_.front();
  const bool is_module =
      depth == 2 && (prefix.starts_with("roots.") || prefix.starts_with("parts."));
  while (line.at(at = line.find_first_of("\"}", at)) != '}') {
    const size_t end_of_key = closing_quote(line, at) + 1;
    const std::string key = unquoted(line.substr(at, end_of_key - at));
    at = line.find_first_not_of(": \t\r\n", end_of_key);
    const bool is_left_out =
        (depth == 0 && (key == "blocks" || key == "cells_ms")) || (is_module && key == "index");
    if (line.at(at) == '{' && !is_left_out && depth < DocumentReader::kMaxDepth) {
      at = learn(line, at, prefix + key + '.', depth + 1);
      continue;
    }
    const size_t last = end_of_last_value(line);
    layout.texts.emplace_back(line.substr(last, at - last));
    layout.names.push_back(is_left_out ? "" : prefix + key);
    at += values_.emplace_back(first_value(line.substr(at))).size();
  }
  return at + 1;
}

LineSplitter::Layout& LineSplitter::split(std::string_view line) {
  constexpr size_t kMostLayouts = 8;
  for (auto layout = layouts_.begin(); layout != layouts_.end(); ++layout) {
    if (!fits(*layout, line)) continue;
    layouts_.splice(layouts_.begin(), layouts_, layout);
    return *layout;
  }
  if (layouts_.size() == kMostLayouts) layouts_.pop_back();
  Layout& layout = layouts_.emplace_front();
  values_.clear();
  learn(line, 0, "", 0);
  layout.texts.emplace_back(line.substr(end_of_last_value(line)));
  return layout;
}

}  // namespace flopwatch::detail
