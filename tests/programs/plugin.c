// A library that allocates for its caller. Tests copy it to other names, such as cuFFT's.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>

// Not exported, so that a stripped build has no name for it.
static CUdeviceptr request(size_t size_bytes) {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, size_bytes) == CUDA_SUCCESS ? address : 0;
}

CUdeviceptr plugin_allocate(size_t size_bytes) { return request(size_bytes); }

CUdeviceptr plugin_allocate_deeply(int depth, size_t size_bytes) {
  return depth == 0 ? request(size_bytes) : plugin_allocate_deeply(depth - 1, size_bytes);
}

CUdeviceptr plugin_call(CUdeviceptr (*allocate)(size_t), size_t size_bytes) {
  return allocate(size_bytes);
}

struct NcclId {
  char bytes[128];
};

// Takes ncclCommInitRank, and makes a communicator of two ranks.
void plugin_join(int (*join)(void**, int, struct NcclId, int)) {
  void* communicator = NULL;
  join(&communicator, 2, (struct NcclId){{0}}, 0);
}

// Stands for NCCL where that is linked into its caller.
CUdeviceptr ncclProxyService(size_t size_bytes) { return request(size_bytes); }

int plugin_free(CUdeviceptr address) { return cuMemFree(address); }

CUdeviceptr plugin_open(CUipcMemHandle handle) {
  CUdeviceptr address = 0;
  const CUresult status = cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  return status == CUDA_SUCCESS ? address : 0;
}

// NVTX is all in its header, so this library has an instance apart from the program's.
void plugin_push(const char* domain, const char* name) {
  nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                      .size = sizeof attributes,
                                      .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                      .message.ascii = name};
  nvtxDomainRangePushEx(domain ? nvtxDomainCreateA(domain) : NULL, &attributes);
}
