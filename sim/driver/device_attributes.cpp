// cuDeviceGetAttribute.
#include <climits>

#include "driver/device.h"

namespace sim {
namespace {

int attribute_of(const Device& device, CUdevice_attribute attribute) {
  const Model& model = device.model;
  const int shared_bytes = model.shared_kib_per_multiprocessor * 1024;
  const int reserved_shared_bytes = model.major >= 8 ? 1024 : 0;
#define IS(name) case CU_DEVICE_ATTRIBUTE_##name
  switch (attribute) {
    // clang-format off
    IS(COMPUTE_CAPABILITY_MAJOR): return model.major;
    IS(COMPUTE_CAPABILITY_MINOR): return model.minor;
    IS(MULTIPROCESSOR_COUNT): return model.multiprocessors;
    IS(MAX_THREADS_PER_MULTIPROCESSOR): return model.threads_per_multiprocessor;
    IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR): return shared_bytes;
    IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN): return shared_bytes - reserved_shared_bytes;
    IS(RESERVED_SHARED_MEMORY_PER_BLOCK): return reserved_shared_bytes;
    IS(MAX_SHARED_MEMORY_PER_BLOCK): return 49152;
    IS(PCI_BUS_ID): return device.physical_index + 1;
    IS(MAX_THREADS_PER_BLOCK): IS(MAX_BLOCK_DIM_X): IS(MAX_BLOCK_DIM_Y): return 1024;
    IS(MAX_BLOCK_DIM_Z): return 64;
    IS(MAX_GRID_DIM_X): IS(MAX_PITCH): return INT_MAX;
    IS(MAX_GRID_DIM_Y): IS(MAX_GRID_DIM_Z): return 65535;
    IS(TOTAL_CONSTANT_MEMORY): IS(MAX_REGISTERS_PER_BLOCK): IS(MAX_REGISTERS_PER_MULTIPROCESSOR):
      return 65536;
    IS(WARP_SIZE): IS(TEXTURE_PITCH_ALIGNMENT): return 32;
    IS(MAX_BLOCKS_PER_MULTIPROCESSOR): return 16;
    IS(TEXTURE_ALIGNMENT): IS(SURFACE_ALIGNMENT): IS(GLOBAL_MEMORY_BUS_WIDTH): return 512;
    IS(CLOCK_RATE): IS(MEMORY_CLOCK_RATE): return 1'500'000;
    IS(L2_CACHE_SIZE): return 4 << 20;
    IS(MAXIMUM_TEXTURE1D_WIDTH): IS(MAXIMUM_TEXTURE2D_WIDTH): return 131072;
    IS(MAXIMUM_TEXTURE2D_HEIGHT): return 65536;
    IS(MAXIMUM_TEXTURE3D_WIDTH): IS(MAXIMUM_TEXTURE3D_HEIGHT): IS(MAXIMUM_TEXTURE3D_DEPTH):
      return 16384;
    IS(MAXIMUM_TEXTURE1D_LAYERED_WIDTH): IS(MAXIMUM_TEXTURE2D_LAYERED_WIDTH):
    IS(MAXIMUM_TEXTURE2D_LAYERED_HEIGHT):
      return 32768;
    IS(MAXIMUM_TEXTURE1D_LAYERED_LAYERS): IS(MAXIMUM_TEXTURE2D_LAYERED_LAYERS): return 2048;
    IS(ASYNC_ENGINE_COUNT): return 2;
    IS(GPU_OVERLAP): IS(CAN_MAP_HOST_MEMORY): IS(CONCURRENT_KERNELS): IS(UNIFIED_ADDRESSING):
    IS(STREAM_PRIORITIES_SUPPORTED): IS(MANAGED_MEMORY): IS(CONCURRENT_MANAGED_ACCESS):
    IS(HOST_REGISTER_SUPPORTED): IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM):
    IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED): IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED):
    IS(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED): IS(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED):
    IS(MEMORY_POOLS_SUPPORTED): IS(HOST_MEMORY_POOLS_SUPPORTED): IS(HOST_NUMA_MEMORY_POOLS_SUPPORTED):
    IS(DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED): IS(IPC_EVENT_SUPPORTED):
    IS(MEMPOOL_SUPPORTED_HANDLE_TYPES):  // CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
      return 1;
    default: return 0;  // a feature that is not simulated
      // clang-format on
  }
#undef IS
}

void get_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
  deref(value) = attribute_of(get_device(device), attribute);
}

}  // namespace
}  // namespace sim

SIM_EXPORT(cuDeviceGetAttribute, , 2000, 3, sim::get_attribute);
