// Another tool's preload, which finds the functions that it wraps with RTLD_NEXT.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static int calls;

int cuMemAlloc_v2(unsigned long long* address, size_t size_bytes) {
  ++calls;
  return ((int (*)(unsigned long long*, size_t))dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(address,
                                                                                   size_bytes);
}

// Were RTLD_NEXT taken from the profiler's place, this would find itself.
pid_t getppid(void) { return ((pid_t(*)(void))dlsym(RTLD_NEXT, "getppid"))(); }

__attribute__((destructor)) static void say_how_many(void) {
  if (getppid() >= 0) printf("second_preload_calls=%d\n", calls);
}
