// Allocates in its constructor, which the loader runs before the profiler's own.
#include <cuda.h>

CUdeviceptr early_block;

__attribute__((constructor)) static void allocate_early(void) {
  CUcontext context = NULL;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuMemAlloc(&early_block, 1000);
}
