// A preload that shares a GPU by giving the program a quota of 4 MiB. It wraps dlsym and
// cuGetProcAddress, and answers some look-ups with functions that it does not export. It finds the
// driver with glibc's own dlsym, or with the next one if QUOTA_CHAINS is set.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { out_of_memory = 2, quota_bytes = 4 << 20 };
static size_t used_bytes;

typedef void* Dlsym(void* handle, const char* name);

static Dlsym* beneath(void) {
  Dlsym* glibcs = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return getenv("QUOTA_CHAINS") != NULL ? (Dlsym*)glibcs(RTLD_NEXT, "dlsym") : glibcs;
}

static void* in_driver(const char* name) {
  return beneath()(dlopen("libcuda.so.1", RTLD_NOW), name);
}

static int allocate(uint64_t* address, size_t size_bytes) {
  if (size_bytes > quota_bytes - used_bytes) return out_of_memory;
  used_bytes += size_bytes;
  int (*real)(uint64_t*, size_t) = in_driver("cuMemAlloc_v2");
  return real(address, size_bytes);
}

static int get_info(size_t* free_bytes, size_t* total_bytes) {
  *free_bytes = quota_bytes - used_bytes;
  *total_bytes = quota_bytes;
  return 0;
}

static int look_up(const char* name, void** function, int version, uint64_t flags, int* outcome) {
  int (*real)(const char*, void**, int, uint64_t, int*) = in_driver("cuGetProcAddress_v2");
  const int status = real(name, function, version, flags, outcome);
  if (strcmp(name, "cuMemAlloc") == 0) *function = allocate;
  if (strcmp(name, "cuMemGetInfo") == 0) *function = get_info;
  if (strcmp(name, "cuGetProcAddress") == 0 && version >= 12000) *function = look_up;
  return status;
}

int cuInit(unsigned flags) {
  int (*real)(unsigned) = in_driver("cuInit");
  return real(flags);
}

int cuMemAlloc_v2(uint64_t* address, size_t size_bytes) { return allocate(address, size_bytes); }

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  return get_info(free_bytes, total_bytes);
}

void* dlsym(void* handle, const char* name) {
  if (strcmp(name, "cuMemAlloc_v2") == 0) return allocate;
  if (strcmp(name, "cuGetProcAddress_v2") == 0) return look_up;
  return beneath()(handle, name);
}
