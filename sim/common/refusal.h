// How a function that is not simulated fails: by name, with its library's "not supported".
#pragma once

#include <cstdio>

namespace sim {

template <class Status>
Status refuse(const char* name, Status not_supported) {
  std::fprintf(stderr, "simulated GPU: %s is not simulated\n", name);
  return not_supported;
}

}  // namespace sim
