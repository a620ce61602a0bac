// Orders accesses to the state file, which another process may read while it is being written.
// ThreadSanitizer does not accept std::atomic_thread_fence, so these name the instructions.
#pragma once

#include <atomic>

namespace gpumemtrace::ledger {

// A reader that sees a later store also sees every earlier one. x86-64 promises that by itself.
inline void order_stores() {
#if defined(__aarch64__)
  asm volatile("dmb ishst" ::: "memory");
#else
  std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
}

// The reader's side of order_stores().
inline void order_loads() {
#if defined(__aarch64__)
  asm volatile("dmb ishld" ::: "memory");
#else
  std::atomic_signal_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace gpumemtrace::ledger
