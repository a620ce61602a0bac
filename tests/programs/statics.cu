// A kernel with a static device variable, which no allocation call ever mentions.
#include <cuda_runtime.h>

__device__ int lookup_table[256 * 1024];

__global__ void fill(int* out) { *out = ++lookup_table[threadIdx.x]; }

int main() {
  int* out = nullptr;
  if (cudaMalloc(&out, 4096) != cudaSuccess) return 1;
  fill<<<1, 1>>>(out);
  return cudaDeviceSynchronize() != cudaSuccess || cudaFree(out) != cudaSuccess;
}
