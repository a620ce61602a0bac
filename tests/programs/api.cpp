// Scenarios that use the profiler's C and C++ API. They link nothing for it.
#include <gpumemtrace/measure.h>

#include <cstdio>
#include <thread>

#include "gpu.h"

#define EXPECT_MIB(allocated, peak, reserved, peak_reserved) \
  EXPECT((allocated)*MiB, gpumemtrace_memory_allocated());   \
  EXPECT((peak)*MiB, gpumemtrace_max_memory_allocated());    \
  EXPECT((reserved)*MiB, gpumemtrace_memory_reserved());     \
  EXPECT((peak_reserved)*MiB, gpumemtrace_max_memory_reserved())

static void refused(gpumemtrace_status expected, gpumemtrace_status status) {
  EXPECT(expected, status);
  std::puts(gpumemtrace_last_error());
}

SCENARIO(peaks) {
  use_device(0);
  const CUdeviceptr kept = allocate(2 * MiB);
  CHECK(cuMemFree(allocate(8 * MiB)));
  EXPECT_MIB(2, 10, 2, 10);
  CHECK(gpumemtrace_reset_max_memory_allocated());
  EXPECT_MIB(2, 2, 2, 10);
  CHECK(cuMemFree(allocate(4 * MiB)));
  CHECK(gpumemtrace_reset_max_memory_reserved());
  EXPECT_MIB(2, 6, 2, 2);
  CHECK(cuMemFree(allocate(MiB)));
  CHECK(cuMemFree(kept));
  EXPECT_MIB(0, 6, 0, 3);
  CHECK(gpumemtrace_reset_peak_memory_stats());
  EXPECT_MIB(0, 0, 0, 0);
}

SCENARIO(pools) {
  use_device(0);
  CUmemoryPool pool = create_pool(0, UINT64_MAX);
  CHECK(cuMemFreeAsync(allocate_from(pool, 64 * MiB, nullptr), nullptr));
  CHECK(cuCtxSynchronize());
  const uint64_t idle_bytes = pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
  gpumemtrace_stats stats;
  gpumemtrace_pool listed{};
  CHECK(gpumemtrace_memory_stats(&stats, &listed, 1));
  EXPECT(1, stats.pool_count);
  EXPECT(idle_bytes, stats.idle_bytes);
  EXPECT(idle_bytes, listed.reserved_bytes);
  std::puts(gpumemtrace_memory_summary());
  CHECK(gpumemtrace_empty_cache());
  EXPECT(0, pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
  EXPECT_MIB(0, 64, 0, idle_bytes / MiB);
}

SCENARIO(two_devices) {
  uint64_t free = 0;
  uint64_t total = 0;
  use_device(0);
  refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_mem_get_info(&free, &total, 1));
  CHECK(gpumemtrace_set_limit(16 * MiB, 1));
  use_device(1);
  allocate(2 * MiB);
  EXPECT(2 * MiB, gpumemtrace_memory_allocated());
  CUcontext first = use_device(0);
  allocate(32 * MiB);
  EXPECT(2 * MiB, gpumemtrace_memory_allocated(1));
  CHECK(gpumemtrace_mem_get_info(&free, &total, 1));
  EXPECT(14 * MiB, free);
  EXPECT(16 * MiB, total);
  CUcontext current = nullptr;
  CHECK(cuCtxGetCurrent(&current));
  EXPECT(true, current == first);
  refused(GPUMEMTRACE_INVALID, gpumemtrace_reset_peak_memory_stats(99));
}

SCENARIO(limit_comes_and_goes) {
  use_device(0);
  CUdeviceptr address = 0;
  const CUdeviceptr held = allocate(8 * MiB);
  CHECK(gpumemtrace_set_limit(4 * MiB));
  EXPECT(0, free_bytes());
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&address, 1));
  CHECK(gpumemtrace_set_limit(0));
  CHECK(cuMemFree(allocate(128 * MiB)));
  CHECK(cuMemFree(held));
}

SCENARIO(measures) {
  use_device(0);
  const CUdeviceptr earlier = allocate(MiB);
  CHECK(cuMemFree(allocate(64 * MiB)));
  gpumemtrace::Measure outer("step", GPUMEMTRACE_SYNCHRONIZE);
  {
    const gpumemtrace::Measure inner("forward");
    CHECK(cuMemFree(allocate(16 * MiB)));
  }
  CHECK(gpumemtrace_reset_peak_memory_stats());
  gpumemtrace::Measure later("backward");
  allocate(4 * MiB);
  CHECK(cuMemFree(earlier));
  EXPECT(5 * MiB, later.finish().peak_bytes);
  EXPECT(17 * MiB, outer.finish().peak_bytes);
  EXPECT(3 * MiB, outer.finish().delta_bytes);
  std::puts(outer.message().c_str());
}

SCENARIO(ballast) {
  refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_reserve(MiB));
  use_device(0);
  note("free_bytes", free_bytes());
  CHECK(gpumemtrace_reserve(30 * MiB));
  CHECK(gpumemtrace_reserve(1));
  note("free_with_ballast_bytes", free_bytes());
  EXPECT_MIB(0, 0, 0, 0);
  refused(GPUMEMTRACE_OUT_OF_MEMORY, gpumemtrace_reserve(UINT64_MAX));
  CHECK(gpumemtrace_release());
  note("free_at_last_bytes", free_bytes());
}

static void carve(CUdeviceptr address, size_t size_bytes) {
  CHECK(gpumemtrace_block_allocated("arena", address, size_bytes));
}

SCENARIO(custom_pool) {
  use_device(0);
  const CUdeviceptr arena = allocate(16 * MiB);
  carve(arena, 4 * MiB);
  carve(arena + 4 * MiB, 2 * MiB);
  CHECK(gpumemtrace_block_allocated("slab", arena, MiB));
  CHECK(gpumemtrace_block_freed("slab", arena));
  CHECK(gpumemtrace_block_freed("arena", arena));
  refused(GPUMEMTRACE_INVALID, gpumemtrace_block_freed("arena", arena));
  EXPECT_MIB(16, 16, 16, 16);
  CHECK(cuMemFree(arena));
}

SCENARIO(snapshot) {
  use_device(0);
  const CUdeviceptr block = allocate(3 * MiB);
  CHECK(gpumemtrace_snapshot(argument(0)));
  refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_snapshot("no/such/folder.json"));
  CHECK(cuMemFree(block));
}

// capture() fails if any of this invalidates the capture.
SCENARIO(during_capture) {
  use_device(0);
  CHECK(gpumemtrace_reserve(2 * MiB));
  CHECK(cuMemFreeAsync(allocate_async(MiB, nullptr), nullptr));
  capture(create_stream(), [] {
    gpumemtrace::Measure measure("captured", GPUMEMTRACE_SYNCHRONIZE);
    EXPECT(0, measure.finish().after.total_bytes);
    CHECK(measure.status());
    refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_mem_get_info(nullptr, nullptr));
    refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_empty_cache());
    refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_reserve(MiB));
    refused(GPUMEMTRACE_UNAVAILABLE, gpumemtrace_release());
  });
}

SCENARIO(misuse) {
  use_device(0);
  gpumemtrace_measurement measurement;
  refused(GPUMEMTRACE_INVALID, gpumemtrace_measure_begin(&measurement, nullptr));
  refused(GPUMEMTRACE_INVALID, gpumemtrace_measure_end(&measurement));
  refused(GPUMEMTRACE_INVALID, gpumemtrace_memory_stats(nullptr));
  refused(GPUMEMTRACE_INVALID, gpumemtrace_snapshot(nullptr));
  CHECK(gpumemtrace_measure_begin(&measurement, "tag"));
  std::thread([&] { refused(GPUMEMTRACE_INVALID, gpumemtrace_measure_end(&measurement)); }).join();
  CHECK(gpumemtrace_measure_end(&measurement));
}

SCENARIO(host_memory) {
  std::string filler;
  const Range range("load");
  use_device(0);
  filler.assign(64 * MiB, 'x');
  stage("filled");
}

// The program's own range begins inside a measurement and outlasts it, and then the reverse.
SCENARIO(measurement_overlaps_ranges) {
  use_device(0);
  gpumemtrace_measurement measurement;
  CHECK(gpumemtrace_measure_begin(&measurement, "first", 0));
  nvtxRangePushA("outlasts");
  CHECK(gpumemtrace_measure_end(&measurement));
  allocate(1000);
  CHECK(gpumemtrace_measure_begin(&measurement, "second", 0));
  nvtxRangePop();
  allocate(2000);
  CHECK(gpumemtrace_measure_end(&measurement));
  allocate(3000);
}
