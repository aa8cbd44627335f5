#pragma once

#include <atomic>
#include <memory>
#include <stdexcept>

#include "hooks/tape/entries.h"

namespace flopwatch::detail {

/// The entries of one thread, which appends them without a lock. Any one thread at a time may read
/// them meanwhile.
class Tape {
 public:
  static constexpr size_t kCapacity = 2048;

  Tape() = default;
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() {
    rewind();
    std::allocator<tape::Entry>().deallocate(entries_, kCapacity);
  }

  /// Even then it takes the few marks that go with one entry.
  bool is_full() const { return written_.load(std::memory_order_relaxed) >= kCapacity - 8; }

  /// For the writer.
  template <typename What>
  void append(const Position& at, What&& what) {
    const size_t written = written_.load(std::memory_order_relaxed);
    if (written == kCapacity) throw std::length_error("a tape has overflowed");
    new (entries_ + written) tape::Entry{at, std::forward<What>(what)};
    written_.store(written + 1, std::memory_order_release);
  }

  /// Passes each entry that has not been read to `visit`, which must not throw, and ends its life.
  template <typename Visit>
  void read(Visit visit) {
    for (const size_t end = written_.load(std::memory_order_acquire); read_ < end; ++read_) {
      visit(entries_[read_]);
      std::destroy_at(entries_ + read_);
    }
  }

  /// For the writer, while nobody reads. What has not been read is lost.
  void rewind() {
    read([](const tape::Entry& /*entry*/) {});
    read_ = 0;
    written_.store(0, std::memory_order_relaxed);
  }

 private:
  // Raw memory, so that only the pages in use are ever touched.
  tape::Entry* const entries_ = std::allocator<tape::Entry>().allocate(kCapacity);
  std::atomic<size_t> written_ = 0;
  size_t read_ = 0;
};

}  // namespace flopwatch::detail
