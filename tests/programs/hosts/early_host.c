// Leaks one block beside its library's. It is also built with each sanitizer.
#include <cuda.h>

extern CUdeviceptr early_block;

int main(void) {
  CUdeviceptr address = 0;
  return early_block != 0 && cuMemAlloc(&address, 24) == CUDA_SUCCESS ? 0 : 70;
}
