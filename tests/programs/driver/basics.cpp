// Plain allocations, the routes that lead to them, and the ways a process ends.
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "gpu.h"

SCENARIO(one_leak) {
  use_device(0);
  const CUdeviceptr first = allocate(3 * MiB);
  const CUdeviceptr second = allocate(5 * MiB);
  CHECK(cuMemFree(first));
  CUdeviceptr lost = 0;
  CHECK(cuMemAlloc(&lost, 1000));  // The one leak.
  CHECK(cuMemFree(second));
  note("total_bytes", total_bytes(0));
}

SCENARIO(no_leak) {
  use_device(0);
  CHECK(cuMemFree(allocate(4 * MiB)));
}

SCENARIO(no_cuda) { note("ran", 1); }

SCENARIO(leak_and_exit_with) {
  use_device(0);
  allocate(MiB);
  std::exit(number_argument(0));
}

SCENARIO(killed) {
  use_device(0);
  const Range range("work");
  CHECK(cuMemFree(allocate(5 * MiB)));
  allocate(2 * MiB);
  raise(SIGKILL);
}

SCENARIO(fork_then_exit) {
  use_device(0);
  const CUdeviceptr block = allocate(MiB);
  const int child = fork();
  if (child == 0) {
    alarm(20);
    // A helper may ask whether CUDA works, and runs the destructors of what it has inherited.
    cuInit(0);
    cuCtxSynchronize();
    cuMemFree(block);
    cuDevicePrimaryCtxRelease(0);
    std::exit(0);
  }
  wait_for_success(child);
  CHECK(cuMemFree(block));
}

SCENARIO(freed_by_static_destructor) {
  // Built before CUDA starts, so it is destroyed after any exit handler that CUDA's start adds.
  static struct Owner {
    CUdeviceptr block = 0;
    ~Owner() { note("free_status", cuMemFree(block)); }
  } owner;
  use_device(0);
  owner.block = allocate(MiB);
}

SCENARIO(host_state) {
  use_device(0);
  CHECK(cuMemFree(allocate(MiB)));
  errno = EDOM;
  const CUdeviceptr block = allocate(MiB);
  note("errno", errno);
  EXPECT(true, dlsym(RTLD_DEFAULT, "no_such_symbol") == nullptr);
  CHECK(cuMemFree(block));
  const char* error = dlerror();
  note("dlerror_kept", error && std::strstr(error, "no_such_symbol"));
  note("dlerror_left_over", dlerror() != nullptr);
  note("next_is_libc", dlsym(RTLD_NEXT, "getpid") == reinterpret_cast<void*>(&getpid));
}

SCENARIO(other_kinds) {
  use_device(0);
  CUdeviceptr address = 0;
  size_t pitch_bytes = 0;
  CHECK(cuMemAllocPitch(&address, &pitch_bytes, 1000, 30, 4));
  note("pitch_bytes", pitch_bytes);

  CHECK(cuMemAllocManaged(&address, 2 * MiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemAllocManaged(&address, MiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemFree(address));

  void* host = nullptr;
  CHECK(cuMemHostAlloc(&host, 4 * KiB, 0));
  CHECK(cuMemAllocHost(&host, 8 * KiB));
  CHECK(cuMemFreeHost(host));
}

SCENARIO(registered_memory) {
  use_device(0);
  alignas(64 * KiB) static char buffer[192 * KiB];
  CHECK(cuMemHostRegister(buffer, 64 * KiB, 0));
  CHECK(cuMemHostRegister(buffer + 64 * KiB, 128 * KiB, 0));
  CHECK(cuMemHostUnregister(buffer + 64 * KiB));
}

SCENARIO(arrays) {
  use_device(0);
  CHECK(cuArrayDestroy(create_array(1024, 1024)));
  create_array(512, 512);

  CUDA_ARRAY3D_DESCRIPTOR shape{64, 64, 64, CU_AD_FORMAT_UNSIGNED_INT8, 2, 0};
  CUarray volume = nullptr;
  CHECK(cuArray3DCreate(&volume, &shape));

  shape = {256, 256, 0, CU_AD_FORMAT_UNSIGNED_INT8, 4, 0};
  CUmipmappedArray mipmap = nullptr;
  CHECK(cuMipmappedArrayCreate(&mipmap, &shape, 3));
  CHECK(cuMipmappedArrayDestroy(mipmap));
  CHECK(cuMipmappedArrayCreate(&mipmap, &shape, 3));
}

SCENARIO(free_from_other_device) {
  use_device(1);
  const CUdeviceptr block = allocate(2 * MiB);
  use_device(0);
  allocate(MiB);
  CHECK(cuMemFree(block));
}

SCENARIO(spike) {
  use_device(0);
  const CUdeviceptr weights = allocate(10 * MiB);
  for (int step = 0; step < 50; ++step) {
    const Range range("step");
    CHECK(cuMemFree(allocate(MiB)));
    if (step != 31) continue;
    const Range rare("validate");
    CHECK(cuMemFree(allocate(200 * MiB)));
  }
  CHECK(cuMemFree(weights));
}

SCENARIO(many_blocks) {
  use_device(0);
  for (int i = 0; i < 500; ++i) CHECK(cuMemFree(allocate(4 * KiB)));
  allocate(KiB);
}

template <typename Function>
static Function* look_up(const char* name, const char* symbol, int version, bool per_thread) {
  void* driver = open_library("libcuda.so.1", RTLD_LOCAL);
  if (argument_is(0, "dlsym")) return find<Function>(driver, symbol);
  const cuuint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
  void* function = nullptr;
  if (argument_is(0, "cuGetProcAddress")) {
    using FourArguments = CUresult(const char*, void**, int, cuuint64_t);
    CHECK(find<FourArguments>(driver, argument(0))(name, &function, version, flags));
  } else {
    CHECK(cuGetProcAddress(name, &function, version, flags, nullptr));
  }
  return reinterpret_cast<Function*>(function);
}

SCENARIO(by_route) {
  use_device(0);
  const auto alloc = look_up<decltype(cuMemAlloc)>("cuMemAlloc", "cuMemAlloc_v2", 3020, false);
  const auto release = look_up<decltype(cuMemFree)>("cuMemFree", "cuMemFree_v2", 3020, false);
  const auto alloc_async =
      look_up<decltype(cuMemAllocAsync)>("cuMemAllocAsync", "cuMemAllocAsync_ptsz", 11020, true);
  const auto release_async =
      look_up<decltype(cuMemFreeAsync)>("cuMemFreeAsync", "cuMemFreeAsync_ptsz", 11020, true);
  CUdeviceptr block = 0;
  CHECK(alloc(&block, MiB));
  CHECK(alloc(&block, 2 * MiB));
  CHECK(release(block));
  CHECK(alloc_async(&block, 4 * MiB, nullptr));
  CHECK(release_async(block, nullptr));
}
