// A library that brings its own shared runtime, as a Python extension does.
#include <cuda_runtime_api.h>

// Returns the version of the runtime that this library is linked to, or 0 if the allocation fails.
int plugin_leak(size_t size_bytes) {
  void* address = NULL;
  int version = 0;
  if (cudaMalloc(&address, size_bytes) == cudaSuccess) cudaRuntimeGetVersion(&version);
  return version;
}
