// An allocator for PyTorch's CUDAPluggableAllocator. It uses the runtime that PyTorch has loaded.
#include <cuda_runtime_api.h>

void* take(size_t size_bytes, int device, cudaStream_t stream) {
  (void)device, (void)stream;
  void* address = NULL;
  cudaMalloc(&address, size_bytes);
  return address;
}

void give_back(void* address, size_t size_bytes, int device, cudaStream_t stream) {
  (void)size_bytes, (void)device, (void)stream;
  cudaFree(address);
}
