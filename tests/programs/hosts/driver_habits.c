// A preload that gives the driver beneath it habits which the simulator lacks. A scenario turns
// each on through the variables here.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

int has_shut_down;           // Frees then fail as they do once NVIDIA's driver has shut down.
void (*before_reset)(void);  // A library's callback for the end of a context.
int refuses_to_destroy_pools;
int queries_during_capture;  // Into a graphics API's command list.
int queries;
static int is_capturing;

enum { invalid_value = 1, deinitialized = 4 };

#define NEXT(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

int cuMemFree_v2(uint64_t address) {
  return has_shut_down ? deinitialized : NEXT(cuMemFree_v2, address);
}

int cuMemUnmap(uint64_t address, size_t size_bytes) {
  return has_shut_down ? deinitialized : NEXT(cuMemUnmap, address, size_bytes);
}

int cuMemRelease(uint64_t handle) {
  return has_shut_down ? deinitialized : NEXT(cuMemRelease, handle);
}

int cuDevicePrimaryCtxReset_v2(int device) {
  if (before_reset != NULL) before_reset();
  return NEXT(cuDevicePrimaryCtxReset_v2, device);
}

int cuMemPoolDestroy(void* pool) {
  return refuses_to_destroy_pools ? invalid_value : NEXT(cuMemPoolDestroy, pool);
}

int cuStreamBeginCaptureToCig(void* stream, void* parameters) {
  is_capturing = 1;
  return stream != NULL && parameters != NULL ? 0 : invalid_value;
}

int cuStreamEndCaptureToCig(void* stream) {
  is_capturing = 0;
  return stream != NULL ? 0 : invalid_value;
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  ++queries;
  queries_during_capture += is_capturing;
  return NEXT(cuMemGetInfo_v2, free_bytes, total_bytes);
}
