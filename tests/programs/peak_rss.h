// The process's highest resident memory. getrusage() would include its parent's, from before exec.
#pragma once

#include <cstddef>
#include <fstream>
#include <string>

inline size_t peak_rss_bytes() {
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kibibytes;
  return kibibytes * 1024;
}
