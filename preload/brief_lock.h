// A lock for sections of some tens of nanoseconds. Taking it is one atomic operation, and leaving
// it a plain store.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <ctime>

namespace gpumemtrace::preload {

class BriefLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  // A waiter that stays away for a while lets the holder keep the ledger in its own cache for a
  // run of events. It soon sleeps, since the holder may have lost its core.
  [[gnu::noinline]] void wait() {
    for (unsigned round = 0;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++round) {
      if (round >= 3) {
        const timespec nap{0, 20'000};
        syscall(SYS_nanosleep, &nap, nullptr);  // nanosleep() itself is a cancellation point.
        continue;
      }
      for (unsigned spin = 0; spin < 512U << round; ++spin) {
#if defined(__aarch64__)
        asm volatile("isb");
#else
        __builtin_ia32_pause();
#endif
      }
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace gpumemtrace::preload
