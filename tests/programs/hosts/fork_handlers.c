// A library whose fork handlers call CUDA and NVTX. Its constructor runs before the profiler's, so
// they run last before a fork and first after it.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>

// The handlers hold this across the fork, and the program's threads hold it around their calls.
pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;

static void use_cuda(const char* domain) {
  static int calls;
  char name[32];
  snprintf(name, sizeof name, "%s %d", domain, ++calls);
  nvtxDomainRegisterStringA(nvtxDomainCreateA(domain), name);
  nvtxRangePushA(domain);
  CUdeviceptr address = 0;
  if (cuMemAlloc(&address, 512) == CUDA_SUCCESS) cuMemFree(address);
  nvtxRangePop();
}

static void before(void) {
  pthread_mutex_lock(&library_mutex);
  use_cuda("before");
}

static void in_parent(void) {
  use_cuda("parent");
  pthread_mutex_unlock(&library_mutex);
}

static void in_child(void) {
  use_cuda("child");
  pthread_mutex_unlock(&library_mutex);
}

__attribute__((constructor)) static void on_load(void) {
  pthread_atfork(before, in_parent, in_child);
}
