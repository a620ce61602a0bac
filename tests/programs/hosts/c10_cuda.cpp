// Stands in for libc10_cuda. Its caller chooses where each tensor lies.
#include "c10.h"

namespace c10 {

static void report(CUdeviceptr address, int64_t change_bytes, int device) {
  reportMemoryUsageToProfiler(reinterpret_cast<void*>(address), change_bytes, 0, 0,
                              {1, static_cast<int8_t>(device)});
}

CUdeviceptr take_segment(size_t size_bytes) {
  CUdeviceptr address = 0;
  if (cuMemAlloc(&address, size_bytes) == CUDA_SUCCESS) return address;
  reportOutOfMemoryToProfiler(static_cast<int64_t>(size_bytes), 0, 0, {1, 0});
  return 0;
}

void make_tensor(CUdeviceptr address, size_t size_bytes, int device) {
  report(address, static_cast<int64_t>(size_bytes), device);
}

void drop_tensor(CUdeviceptr address, size_t size_bytes, int device) {
  report(address, -static_cast<int64_t>(size_bytes), device);
}

}  // namespace c10
