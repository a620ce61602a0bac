// The two functions of PyTorch's libc10 through which its allocator reports, and a small allocator
// that calls them as PyTorch's does. With these, the tensor hooks run where there is no PyTorch.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace c10 {

struct Device {
  int8_t type;  // 0 is the CPU, and 1 is CUDA.
  int8_t index;
};

void reportMemoryUsageToProfiler(void* address, int64_t change_bytes, size_t allocated_bytes,
                                 size_t reserved_bytes, Device device);
void reportOutOfMemoryToProfiler(int64_t size_bytes, size_t allocated_bytes, size_t reserved_bytes,
                                 Device device);

// How many calls have reached libc10's own definitions.
uint64_t reports_received();

// These are in libc10_cuda. take_segment() gives 0 if CUDA has no room.
CUdeviceptr take_segment(size_t size_bytes);
void make_tensor(CUdeviceptr address, size_t size_bytes, int device = 0);
void drop_tensor(CUdeviceptr address, size_t size_bytes, int device = 0);

}  // namespace c10
