#include "reports/writing/steps_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "reports/file_names.h"

namespace flopwatch::detail {
namespace {

// Takes what it has written off `rest`, also if it throws.
void write_all(const Descriptor& file, std::string_view& rest) {
  while (!rest.empty()) {
    const ssize_t written = write(file.get(), rest.data(), rest.size());
    if (written < 0 && errno != EINTR) throw_errno();
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace

void StepsFile::add_line(std::string_view line) {
  (waiting_ += line) += '\n';
  if (header_.empty()) header_ = waiting_;
}

bool StepsFile::has_our_lines() const {
  std::string start(std::min(header_.size(), bytes_), '\0');
  const ssize_t count = pread(file_.get(), start.data(), start.size(), 0);
  // Some file systems cannot read a file while it is being written.
  return count < 0 || (count == std::ssize(start) && header_.starts_with(start));
}

// Writing to a file that has been deleted succeeds, so that has to be asked.
bool StepsFile::is_in_place() const {
  struct stat ours{}, named{};
  if (file_.get() < 0) return false;
  if (stat(path_.c_str(), &named) != 0 && errno != ENOENT && errno != ENOTDIR) throw_errno();
  if (named.st_mode == 0 || fstat(file_.get(), &ours) != 0) return false;
  return ours.st_ino == named.st_ino && std::cmp_less_equal(ours.st_size, bytes_) &&
         has_our_lines();
}

void StepsFile::copy_lines_to(const Descriptor& copy) const {
  std::string chunk(size_t{1} << 16U, '\0');
  for (size_t done = 0; done < bytes_;) {
    const ssize_t count = pread(file_.get(), chunk.data(), std::min(chunk.size(), bytes_ - done),
                                static_cast<off_t>(done));
    if (count <= 0) throw std::system_error(count == 0 ? EIO : errno, std::generic_category());
    std::string_view rest(chunk.data(), count);
    write_all(copy, rest);
    done += count;
  }
}

void StepsFile::start_again() {
  is_named_ = false;
  char last_byte = 0;
  const bool can_be_copied =
      bytes_ == 0 ||
      (has_our_lines() && pread(file_.get(), &last_byte, 1, static_cast<off_t>(bytes_ - 1)) == 1);
  if (!can_be_copied) {
    if (bytes_ > bytes_of_whole_lines_) waiting_.erase(0, waiting_.find('\n') + 1);
    waiting_.insert(0, header_);
    bytes_ = bytes_of_whole_lines_ = lines_ = 0;
  }
  const std::filesystem::path path = files_.folder() / kUnbegunStepsFile;
  unlink(path.c_str());
  Descriptor file(path, O_RDWR | O_CREAT | O_EXCL | O_APPEND);
  absl::Cleanup remove = [&] { unlink(path.c_str()); };
  copy_lines_to(file);
  std::move(remove).Cancel();
  file_ = std::move(file);
  path_ = path;
}

void StepsFile::write_waiting_lines() {
  std::string_view rest = waiting_;
  const absl::Cleanup note_written = [&] {
    const std::string_view written(waiting_.data(), waiting_.size() - rest.size());
    int64_t lines = 0;
    for (size_t at = written.find('\n'); at < written.size(); at = written.find('\n', at + 1))
      ++lines;
    if (lines > 0) bytes_of_whole_lines_ = bytes_ + written.rfind('\n') + 1;
    bytes_ += written.size();
    lines_ += lines;
    waiting_.erase(0, written.size());
  };
  write_all(file_, rest);
}

void StepsFile::take_name() {
  if (lines_ == 0 || path_.filename() != kUnbegunStepsFile) return;
  std::filesystem::path path = files_.place_of(kStepsFile);
  rename(path_, path);
  path_ = std::move(path);
  is_named_ = true;
}

void StepsFile::flush() {
  if (!is_in_place()) start_again();
  try {
    write_waiting_lines();
  } catch (const std::system_error&) {
    take_name();  // Some lines may have got in.
    throw;
  }
  take_name();
}

void StepsFile::give_up() {
  waiting_.clear();
  if (is_named_ && bytes_ > bytes_of_whole_lines_ &&
      ftruncate(file_.get(), static_cast<off_t>(bytes_of_whole_lines_)) == 0) {
    bytes_ = bytes_of_whole_lines_;
  }
}

}  // namespace flopwatch::detail
