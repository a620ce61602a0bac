// A preload that lets a scenario hold the profiler up, once, in the places where it has a lock.
#include <dlfcn.h>
#include <unistd.h>

void (*_Atomic before_write)(void);
void (*_Atomic before_query)(void);

#define NEXT(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

static void run_once(void (*_Atomic* slot)(void)) {
  void (*function)(void) = *slot;
  *slot = NULL;
  if (function != NULL) function();
}

ssize_t pwrite(int fd, const void* data, size_t size_bytes, off_t offset) {
  run_once(&before_write);
  return NEXT(pwrite, fd, data, size_bytes, offset);
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  run_once(&before_query);
  return NEXT(cuMemGetInfo_v2, free_bytes, total_bytes);
}
