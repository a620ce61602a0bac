// Starts to load memory into the processor's cache ahead of its use.
#pragma once

namespace gpumemtrace {

// GCC takes a function that only prefetches for one without effect, and drops the calls to it. The
// empty statement prevents that.
[[gnu::always_inline]] inline void fetch_early(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace gpumemtrace
