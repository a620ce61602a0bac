// A plug-in whose constructor and destructor wait for a thread that calls CUDA. The loader holds
// its lock meanwhile.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void* allocate_and_free(void* context) {
  CUdeviceptr address = 0;
  if (cuCtxSetCurrent(context) == CUDA_SUCCESS && cuMemAlloc(&address, 1000) == CUDA_SUCCESS)
    cuMemFree(address);
  return NULL;
}

static void use_cuda_on_a_thread(const char* when) {
  CUcontext context = NULL;
  pthread_t thread;
  if (cuCtxGetCurrent(&context) == CUDA_SUCCESS &&
      pthread_create(&thread, NULL, allocate_and_free, context) == 0) {
    pthread_join(thread, NULL);
  }
  printf("%s %d\n", when, dlsym(RTLD_DEFAULT, "cuMemFree_v2") != NULL);
}

__attribute__((constructor)) static void on_load(void) { use_cuda_on_a_thread("loaded"); }
__attribute__((destructor)) static void on_unload(void) { use_cuda_on_a_thread("unloaded"); }
