// A tool for CUDA_INJECTION64_PATH to name.
#include <cstdio>

extern "C" int InitializeInjection() {
  return std::puts("injected") >= 0 && std::fflush(stdout) == 0;
}
