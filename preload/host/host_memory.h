// The process's resident host memory.
#pragma once

#include <fcntl.h>

#include <array>
#include <cinttypes>
#include <cstdio>

#include "base/descriptor.h"

namespace gpumemtrace::preload {

// 0 where /proc cannot be read.
inline uint64_t host_rss_bytes() {
  const CancellationOff uncancellable;
  const Descriptor file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  uint64_t pages = 0;
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0 ||
      std::sscanf(text.data(), "%*u %" SCNu64, &pages) != 1) {
    return 0;
  }
  return pages * static_cast<uint64_t>(getpagesize());
}

}  // namespace gpumemtrace::preload
