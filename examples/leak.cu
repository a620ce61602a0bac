// A small image filter with nested NVTX ranges and one planted leak.
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>

constexpr int pixels = 4 << 20;
constexpr int bins = 256 << 10;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

__global__ void brighten(const float* in, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < pixels) out[i] = in[i] * 1.1f;
}

static void clear_histogram() {
  nvtxRangePushA("histogram");
  int* counts = nullptr;
  check(cudaMalloc(&counts, bins * sizeof(int)));  // Never freed.
  check(cudaMemset(counts, 0, bins * sizeof(int)));
  nvtxRangePop();
}

static void filter(const float* image) {
  nvtxRangePushA("filter");
  float* result = nullptr;
  check(cudaMalloc(&result, pixels * sizeof(float)));
  brighten<<<pixels / 256, 256>>>(image, result);
  check(cudaGetLastError());
  clear_histogram();
  check(cudaFree(result));
  nvtxRangePop();
}

int main() {
  nvtxRangePushA("load");
  float* image = nullptr;
  check(cudaMalloc(&image, pixels * sizeof(float)));
  check(cudaMemset(image, 0, pixels * sizeof(float)));
  nvtxRangePop();

  nvtxRangePushA("process");
  for (int pass = 0; pass < 3; ++pass) filter(image);
  nvtxRangePop();

  check(cudaFree(image));
  std::puts("filtered 3 times");
}
