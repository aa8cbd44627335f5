// A signal for the process goes to any thread that does not block it. So flopwatch's threads block
// them all, and a signal that the user's threads have blocked waits as it would without flopwatch.
#pragma once

#include <csignal>
#include <thread>

namespace flopwatch::detail {

/// Blocks all signals on this thread, and so on every thread that it starts meanwhile.
class [[nodiscard]] SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

template <typename Work>
std::thread start_thread(Work work) {
  const SignalsBlocked blocked;
  return std::thread(std::move(work));
}

}  // namespace flopwatch::detail
