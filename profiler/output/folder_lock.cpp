#include "profiler/output/folder_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <vector>

#include "common/mutex.h"
#include "reports/writing/descriptors.h"

namespace flopwatch::detail {
namespace {

// A lock lasts while any process has its file open, so a child closes its copies at once.
class LockedFiles {
 public:
  // Never destroyed: the process may fork while it exits.
  static LockedFiles& instance() {
    static LockedFiles* const files = [] {
      pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork(false); },
                     [] { instance().after_fork(true); });
      return new LockedFiles;
    }();
    return *files;
  }

  void add(int file) {
    const Lock lock(mutex_);
    files_.push_back(file);
  }

  void remove(int file) {
    const Lock lock(mutex_);
    std::erase(files_, file);
  }

 private:
  // The analysis cannot follow a lock from one callback to another.
  void before_fork() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex_.lock(); }

  void after_fork(bool is_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (; is_child && !files_.empty(); files_.pop_back()) close(files_.back());
    mutex_.unlock();
  }

  Mutex mutex_;
  std::vector<int> files_ ABSL_GUARDED_BY(mutex_);
};

std::filesystem::path created(std::filesystem::path folder) {
  create_directories(folder);
  return folder;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, int flags)
    : file_(Descriptor(path, flags).release()) {
  LockedFiles::instance().add(file_);
}

FileLock::~FileLock() {
  if (getpid() != process_) return;
  flock(file_, LOCK_UN);  // A child that is about to run another program may still have a copy.
  LockedFiles::instance().remove(file_);
  close(file_);
}

bool FileLock::try_lock(int kind) const {
  // NOLINTNEXTLINE(bugprone-signed-bitwise): the system's flags are signed.
  return getpid() == process_ && (flock(file_, kind | LOCK_NB) == 0 || errno != EWOULDBLOCK);
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : lock_(created(folder), O_RDONLY | O_DIRECTORY) {
  if (!lock_.try_lock(LOCK_EX))
    throw Busy("another profiler is writing there; close it or choose another folder");
}

}  // namespace flopwatch::detail
