// A libcuda.so.1 that only passes calls on to the driver in INNER_DRIVER, as WSL2's does. The
// answers of its cuGetProcAddress therefore lie in that second library.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#define FORWARD(name, parameters, arguments)                                         \
  int name parameters {                                                              \
    int(*inner) parameters = dlsym(dlopen(getenv("INNER_DRIVER"), RTLD_NOW), #name); \
    return inner arguments;                                                          \
  }

FORWARD(cuInit, (unsigned flags), (flags))
FORWARD(cuCtxGetCurrent, (void** context), (context))
FORWARD(cuCtxGetDevice, (int* device), (device))
FORWARD(cuMemAlloc_v2, (uint64_t * address, size_t size_bytes), (address, size_bytes))
FORWARD(cuMemGetInfo_v2, (size_t * free_bytes, size_t* total_bytes), (free_bytes, total_bytes))
FORWARD(cuGetProcAddress_v2,
        (const char* name, void** function, int version, uint64_t flags, int* outcome),
        (name, function, version, flags, outcome))

// The device is an integrated one if INTEGRATED is set. Its other attributes are 0.
int cuDeviceGetAttribute(int* value, int attribute) {
  enum { integrated = 18 };
  *value = attribute == integrated && getenv("INTEGRATED") != NULL;
  return 0;
}
