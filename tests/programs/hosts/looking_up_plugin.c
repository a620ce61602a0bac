// A plug-in that links cuGetProcAddress alone, and finds cuMemAlloc with it.
#include <cuda.h>

CUdeviceptr plugin_allocate(size_t size_bytes) {
  CUresult (*allocate)(CUdeviceptr*, size_t) = NULL;
  CUdeviceptr address = 0;
  if (cuGetProcAddress("cuMemAlloc", (void**)&allocate, 12000, 0, NULL) == CUDA_SUCCESS)
    allocate(&address, size_bytes);
  return address;
}

int plugin_free(CUdeviceptr address) { return address != 0; }
