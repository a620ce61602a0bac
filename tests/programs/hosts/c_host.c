// A C program with no libstdc++ and no CUDA of its own, as Python is. It runs one function of a
// plug-in on a thread, or else probes for CUDA.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 3) {
    const char* names[] = {"cuInit", "cuMemAlloc_v2", "cudaMalloc", "cuptiSubscribe"};
    void* scopes[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW),
                      dlopen("libm.so.6", RTLD_NOW)};
    for (int at = 0; at < 16; ++at) {
      const void* found = dlsym(scopes[at / 4], names[at % 4]);
      printf("%s found=%d error=%d\n", names[at % 4], found != NULL, dlerror() != NULL);
    }
    return 0;
  }
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  void* function = plugin ? dlsym(plugin, argv[2]) : NULL;
  pthread_t thread;
  void* result = NULL;
  if (!function || pthread_create(&thread, NULL, (void* (*)(void*))function, NULL) != 0) return 70;
  pthread_join(thread, &result);
  return result == NULL ? 71 : 0;
}
