// Somebody else's libcuda.so.1: it allocates and frees, and answers few queries or none.
#include <cuda.h>

static CUdeviceptr next_address = 1ULL << 40;

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t size_bytes) {
  if (size_bytes > 1U << 30) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = next_address;
  next_address += size_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size_bytes, CUstream stream) {
  return stream ? CUDA_ERROR_INVALID_HANDLE : cuMemAlloc(address, size_bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  return address < next_address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#ifdef KNOWS_DEVICE
CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 1;
  return CUDA_SUCCESS;
}

// The device is a MIG instance, whose UUID is not that of the whole GPU.
CUresult whole_uuid(CUuuid* uuid, CUdevice device) __asm__("cuDeviceGetUuid");
CUresult whole_uuid(CUuuid* uuid, CUdevice device) {
  *uuid = (CUuuid){{(char)device}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  *uuid = (CUuuid){{(char)device, 0x22}};
  return CUDA_SUCCESS;
}
#endif
