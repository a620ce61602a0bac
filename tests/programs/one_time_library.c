// A library with memory of its own beside its handles'. Tests copy it to the name of cuBLAS.
#include <cuda.h>
#include <pthread.h>

static CUdeviceptr workspace;
static CUdeviceptr constants;

__attribute__((constructor)) static void on_load(void) { cuMemAlloc(&constants, 100); }

static void make_workspace(void) { cuMemAlloc(&workspace, 2000); }

CUdeviceptr create_handle(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_workspace);
  CUdeviceptr handle = 0;
  cuMemAlloc(&handle, 30000);
  return handle;
}
