// A library that exports CUDA's functions as stubs, each of which loads the real library on first
// use. TensorFlow is built this way, so that it can be imported on a machine with no CUDA.
#include <dlfcn.h>
#include <stdio.h>

enum { not_installed = 34 };
static int stub_calls;

static void* load(const char* library, const char* name) {
  ++stub_calls;
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle != NULL ? dlsym(handle, name) : NULL;
}

#define STUB(library, name, parameters, arguments)        \
  int name parameters {                                   \
    int(*real) parameters = load(library, #name);         \
    return real != NULL ? real arguments : not_installed; \
  }

STUB("libcuda.so.1", cuInit, (unsigned flags), (flags))
STUB("libcuda.so.1", cuDevicePrimaryCtxRetain, (void** context, int device), (context, device))
STUB("libcuda.so.1", cuCtxSetCurrent, (void* context), (context))
STUB("libcuda.so.1", cuMemAlloc_v2, (void** address, size_t size_bytes), (address, size_bytes))
STUB("libcudart.so.12", cudaMalloc, (void** address, size_t size_bytes), (address, size_bytes))
STUB("libcupti.so.12", cuptiSubscribe, (void** subscriber, void* callback, void* data),
     (subscriber, callback, data))

void* use_stubs(void* unused) {
  void* object = unused;
  printf("cuInit=%d\n", cuInit(0));
  printf("cuDevicePrimaryCtxRetain=%d\n", cuDevicePrimaryCtxRetain(&object, 0));
  printf("cuCtxSetCurrent=%d\n", cuCtxSetCurrent(object));
  printf("cuMemAlloc=%d\n", cuMemAlloc_v2(&object, 1000));
  printf("cudaMalloc=%d\n", cudaMalloc(&object, 2000));
  printf("cuptiSubscribe=%d\n", cuptiSubscribe(&object, NULL, NULL));
  printf("stub_calls=%d\n", stub_calls);
  return &stub_calls;
}
