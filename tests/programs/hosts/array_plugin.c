// A plug-in whose blocks are arrays.
#include <cuda.h>

CUdeviceptr plugin_allocate(size_t size_bytes) {
  const CUDA_ARRAY_DESCRIPTOR bytes = {1024, size_bytes / 1024, CU_AD_FORMAT_UNSIGNED_INT8, 1};
  CUarray array = NULL;
  return cuArrayCreate(&array, &bytes) == CUDA_SUCCESS ? (CUdeviceptr)array : 0;
}

int plugin_free(CUdeviceptr array) { return cuArrayDestroy((CUarray)array); }
