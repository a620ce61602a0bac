// A preload under which exported memory is a descriptor of a device file, as with NVIDIA's driver.
// All such descriptors share one inode. The real handle is kept beside it, for this process only.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>

static int real_descriptor = -1;

#define NEXT(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

int cuMemExportToShareableHandle(int* descriptor, uint64_t handle, int type, uint64_t flags) {
  const int status = NEXT(cuMemExportToShareableHandle, &real_descriptor, handle, type, flags);
  *descriptor = open("/dev/null", O_RDWR);
  return status;
}

int cuMemImportFromShareableHandle(uint64_t* handle, intptr_t descriptor, int type) {
  return NEXT(cuMemImportFromShareableHandle, handle, descriptor < 0 ? -1 : real_descriptor, type);
}
