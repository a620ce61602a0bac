// Tells the profiler of a block inside a segment, as PyTorch does and as a pool with NVTX does.
#pragma once

#include <dlfcn.h>
#include <nvtx3/nvToolsExtMem.h>

#include <cstdint>

constexpr size_t block_bytes = 512;

// What PyTorch's allocator calls for each tensor.
struct Device {
  int8_t type = 1;
  int8_t index = 0;
};
using ReportTensor = void (*)(const void*, int64_t, size_t, size_t, Device);

inline void report_tensor(const void* address, bool is_taken, size_t size_bytes = block_bytes) {
  static const auto report = reinterpret_cast<ReportTensor>(
      dlsym(RTLD_DEFAULT, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"));
  report(address, (is_taken ? 1 : -1) * static_cast<int64_t>(size_bytes), 0, 0, {});
}

inline void report_region(const void* address, bool is_taken, nvtxMemHeapHandle_t heap = nullptr) {
  if (is_taken) {
    const nvtxMemVirtualRangeDesc_t range{block_bytes, address};
    const nvtxMemRegionsRegisterBatch_t batch{
        NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_TYPE_VIRTUAL_ADDRESS, heap, 1,
        sizeof range,          &range};
    nvtxMemRegionsRegister(nullptr, &batch);
  } else {
    const nvtxMemRegionRef_t region{address};
    const nvtxMemRegionsUnregisterBatch_t batch{
        NVTX_EXT_COMPATID_MEM, sizeof batch, NVTX_MEM_REGION_REF_TYPE_POINTER, 1,
        sizeof region,         &region};
    nvtxMemRegionsUnregister(nullptr, &batch);
  }
}
