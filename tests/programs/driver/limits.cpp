// Programs that meet a cap or ballast which they know nothing of. The cap is 64 MiB.
#include <atomic>
#include <thread>
#include <vector>

#include "gpu.h"

constexpr CUresult no_memory = CUDA_ERROR_OUT_OF_MEMORY;

SCENARIO(fills_the_cap) {
  use_device(0);
  CUdeviceptr address = 0;
  note("total_bytes", total_bytes(0));
  const CUdeviceptr most = allocate(60 * MiB);
  note("free_bytes", free_bytes());
  EXPECT(no_memory, cuMemAlloc(&address, 4 * MiB + 1));
  const CUdeviceptr rest = allocate(4 * MiB);
  CHECK(cuMemFree(most));
  CHECK(cuMemFree(rest));
  CHECK(cuMemFree(allocate(64 * MiB)));
}

SCENARIO(every_kind_meets_the_cap) {
  use_device(0);
  CUstream stream = create_stream();
  const CUdeviceptr held = allocate(60 * MiB);
  CUdeviceptr address = 0;
  size_t pitch_bytes = 0;
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{2048, 1024, CU_AD_FORMAT_FLOAT, 1};
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp where = on_device(0);
  EXPECT(no_memory, cuMemAllocPitch(&address, &pitch_bytes, 100, 16 * KiB, 4));
  EXPECT(no_memory, cuArrayCreate(&array, &shape));
  EXPECT(no_memory, cuMemCreate(&handle, 8 * MiB, &where, 0));
  EXPECT(no_memory, cuMemAllocAsync(&address, 8 * MiB, stream));
  EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(nullptr, 8 * MiB));
  CUgraphExec twice_40 = instantiate(capture(stream, [&] {
    for (int turn = 0; turn < 2; ++turn)
      CHECK(cuMemFreeAsync(allocate_async(40 * MiB, stream), stream));
  }));
  EXPECT(no_memory, cuGraphLaunch(twice_40, stream));

  void* pinned = nullptr;
  CHECK(cuMemAllocHost(&pinned, 8 * MiB));
  CHECK(cuMemAllocManaged(&address, 8 * MiB, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemFree(held));
  launch_and_wait(twice_40, stream);
  launch_and_wait(twice_40, stream);
}

SCENARIO(idle_pool_fills_the_cap) {
  use_device(0);
  CUmemoryPool pool = create_pool(0, UINT64_MAX);
  for (int turn = 0; turn < 2; ++turn) {
    CHECK(cuMemFreeAsync(allocate_from(pool, 64 * MiB, nullptr), nullptr));
    CHECK(cuCtxSynchronize());
  }
  CUdeviceptr address = 0;
  EXPECT(no_memory, cuMemAlloc(&address, MiB));
  CHECK(cuMemPoolTrimTo(pool, 0));
  CHECK(cuMemFree(allocate(MiB)));
}

// Each round, eight threads race to fill the device with blocks of 8 MiB.
SCENARIO(threads_race_to_the_cap) {
  CUcontext context = use_device(0);
  for (int round = 0; round < 200; ++round) {
    std::vector<CUdeviceptr> blocks(1000);
    std::atomic<size_t> count{0};
    std::atomic<int> waiting{8};
    std::vector<std::thread> threads(8);
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        CHECK(cuCtxSetCurrent(context));
        for (--waiting; waiting > 0;) std::this_thread::yield();
        CUdeviceptr address = 0;
        while (count < 100 && cuMemAlloc(&address, 8 * MiB) == CUDA_SUCCESS)
          blocks[count++] = address;
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT(8, count);
    for (size_t at = 0; at < count; ++at) CHECK(cuMemFree(blocks[at]));
  }
}

SCENARIO(free_bytes_across_a_reset) {
  use_device(0);
  note("free_bytes", free_bytes());
  CHECK(cuMemFree(allocate(MiB)));
  CHECK(cuDevicePrimaryCtxReset(0));
  use_device(0);
  note("free_after_reset_bytes", free_bytes());
}
