// Counts kernel launches, which are progress and show that a context is not idle. A launch only
// adds to a counter, which is handed to the ledger before the next allocation or free.
#pragma once

#include <atomic>

#include "preload/session/session.h"

namespace gpumemtrace::preload {

class Launches {
 public:
  // Threads that launch at the same moment may lose a count, which is cheaper than a locked add.
  [[gnu::always_inline]] static void count() {
    const uint64_t count = counters.count.load(std::memory_order_relaxed) + 1;
    counters.count.store(count, std::memory_order_relaxed);
    if (count >= counters.due.load(std::memory_order_relaxed)) [[unlikely]]
      attend();
  }

  static void hand_over(const Access& access) {
    if (counters.count.load(std::memory_order_relaxed) != 0) hand_over_all(access);
  }

  // Until a kernel is launched on this device, each launch asks which device is current.
  static void watch(const Access& access, int device);

 private:
  struct alignas(64) Counters {
    std::atomic<uint64_t> count;  // Since the latest hand-over.
    std::atomic<uint64_t> due;    // The count at which a launch has more to do.
  };

  static void attend();
  static void hand_over_all(const Access& access);

  static inline constinit Counters counters{};
};

}  // namespace gpumemtrace::preload
