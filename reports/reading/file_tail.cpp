#include "reports/reading/file_tail.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "reports/reading/bad_file.h"
#include "reports/text/text_table.h"

namespace flopwatch::detail {
namespace {

constexpr size_t kHeadBytes = 2048;
constexpr size_t kTailChunkBytes = size_t{32} << 10U;

// On NFS, only opening a file brings its size up to date. One that does not exist counts as empty.
class OpenFile {
 public:
  explicit OpenFile(const std::filesystem::path& path)
      : path_(path), file_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (file_ < 0 && errno != ENOENT && errno != ENOTDIR) fail();
    exists_ = file_ >= 0 && fstat(file_, &status_) == 0;
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (file_ >= 0) close(file_);
  }

  size_t size() const { return status_.st_size; }

  std::optional<double> modified_at() const {
    if (!exists_) return std::nullopt;
    return static_cast<double>(status_.st_mtim.tv_sec) +
           (static_cast<double>(status_.st_mtim.tv_nsec) / 1e9);
  }

  std::string read(size_t offset, size_t count) const {
    std::string bytes(count, '\0');
    const ssize_t length =
        count == 0 ? 0 : pread(file_, bytes.data(), count, static_cast<off_t>(offset));
    if (length < 0) fail();
    bytes.resize(length);
    return bytes;
  }

 private:
  [[noreturn]] void fail() const {
    throw BadFile(printable(absl::StrCat(path_.string(), ": ", std::strerror(errno))));
  }

  const std::filesystem::path& path_;
  const int file_;
  struct stat status_ = {};
  bool exists_ = false;
};

}  // namespace

FileTail::News FileTail::read(size_t most_lines) {
  News news;
  const OpenFile file(path_);
  if (file.size() == size_ && file.modified_at() == modified_at_) return news;
  std::string head = file.read(0, std::min(file.size(), kHeadBytes));
  news.is_another_file = file.size() < size_ || !head.starts_with(head_);
  const size_t known = news.is_another_file ? 0 : size_;

  std::deque<std::string> chunks;
  size_t begin = file.size();
  for (size_t breaks = 0;
       begin > known && breaks <= most_lines && file.size() - begin < kMostBytes;) {
    const size_t count = std::min(kTailChunkBytes, begin - known);
    begin -= count;
    breaks += std::ranges::count(chunks.emplace_front(file.read(begin, count)), '\n');
  }
  news.has_grown = file.size() > known;
  news.has_skipped = begin > known;
  if (!news.is_another_file && !news.has_skipped) chunks.push_front(unfinished_line_);
  split_lines(absl::StrJoin(chunks, ""), most_lines, news);
  head_ = std::move(head);
  size_ = file.size();
  modified_at_ = file.modified_at();
  return news;
}

void FileTail::split_lines(const std::string& text, size_t most_lines, News& news) {
  std::vector<std::string>& lines = news.lines = absl::StrSplit(text, '\n');
  unfinished_line_ = lines.back().size() < kMostBytes ? std::move(lines.back()) : "";
  lines.pop_back();
  // After a skip, the first is only the end of a line.
  const size_t whole = lines.size() - (news.has_skipped && !lines.empty() ? 1 : 0);
  news.has_skipped |= whole > most_lines;
  lines.erase(lines.begin(),
              lines.end() - static_cast<std::ptrdiff_t>(std::min(whole, most_lines)));
}

bool FileTail::has_first_line() const {
  return head_.size() == kHeadBytes || head_.find('\n') != std::string::npos;
}

}  // namespace flopwatch::detail
