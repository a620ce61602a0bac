// A signal handler may call exit(), whose handlers then call CUDA. They would wait for ever for a
// lock that the interrupted call holds, so a thread gets no signal while it has one of our locks.
#pragma once

#include <csignal>
#include <mutex>

namespace sim {

class SignalsHeld {
 public:
  SignalsHeld() {
    if (is_held_) return;
    sigset_t held;
    sigfillset(&held);
    // The kernel ends a process that has blocked the signal for a fault of its own.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
      sigdelset(&held, fault);
    pthread_sigmask(SIG_BLOCK, &held, &before_);
    is_held_ = is_outermost_ = true;
  }
  ~SignalsHeld() {
    if (!is_outermost_) return;
    is_held_ = false;
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;

 private:
  static inline thread_local bool is_held_ = false;
  bool is_outermost_ = false;
  sigset_t before_;
};

struct Lock : SignalsHeld, std::unique_lock<std::mutex> {
  explicit Lock(std::mutex& mutex) : unique_lock(mutex) {}
};

}  // namespace sim
