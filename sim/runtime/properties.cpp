// Fills cudaDeviceProp field by field, because CUDA 13's headers lack CUDA 12's layout.
#include "runtime/properties.h"

#include <cstddef>
#include <cstring>

#include "runtime/call.h"

namespace cudart {
namespace {

constexpr size_t kSizeIn12Bytes = 1032;

enum FieldType { narrow, wide, only_in_12, zeros };  // int, size_t, int, a run of ints

struct Field {
  FieldType type;
  int attribute_or_count;
};

// The fields that follow totalGlobalMem, in order.
constexpr Field kFields[] = {
    {wide, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
    {narrow, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {wide, CU_DEVICE_ATTRIBUTE_MAX_PITCH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
    {only_in_12, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
    {wide, CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY},
    {narrow, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {narrow, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {wide, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT},
    {wide, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT},
    {only_in_12, CU_DEVICE_ATTRIBUTE_GPU_OVERLAP},
    {narrow, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {only_in_12, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT},
    {narrow, CU_DEVICE_ATTRIBUTE_INTEGRATED},
    {narrow, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY},
    {only_in_12, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH},
    {zeros, 1},
    {only_in_12, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT},
    {zeros, 7},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH},
    {zeros, 4},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT},
    {narrow, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS},
    {zeros, 16},
    {wide, CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT},
    {narrow, CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS},
    {narrow, CU_DEVICE_ATTRIBUTE_ECC_ENABLED},
    {narrow, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
    {zeros, 3},
    {narrow, CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT},
    {narrow, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
    {only_in_12, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
    {narrow, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    {narrow, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {zeros, 1},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {narrow, CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED},
    {zeros, 2},
    {wide, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {narrow, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY},
    {zeros, 3},
    {only_in_12, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO},
    {zeros, 1},
    {narrow, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS},
    {zeros, 1},
    {narrow, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM},
    {narrow, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH},
    {only_in_12, CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH},
    {wide, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {zeros, 2},
    {narrow, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
    {zeros, 1},
    {wide, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
    {narrow, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED},
    {zeros, 3},
    {narrow, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED},
    {zeros, 3},
    {narrow, CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES},
    {narrow, CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED},
    {narrow, CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED},
};

}  // namespace

void get_properties(void* properties, int device, int major_version) {
  const Driver& api = driver();
  auto& head = deref(static_cast<cudaDeviceProp*>(properties));
  std::memset(properties, 0, major_version == 12 ? kSizeIn12Bytes : sizeof(cudaDeviceProp));
  api.cuDeviceGetName(head.name, sizeof(head.name), device);
  api.cuDeviceGetUuid(&head.uuid, device);
  api.cuDeviceTotalMem(&head.totalGlobalMem, device);
  size_t offset = offsetof(cudaDeviceProp, sharedMemPerBlock);
  for (const auto [type, attribute_or_count] : kFields) {
    if (type == zeros) offset += attribute_or_count * sizeof(int);
    if (type == zeros || (type == only_in_12 && major_version != 12)) continue;
    if (type == wide) offset += offset % sizeof(size_t);
    // CUDA runs on little-endian machines only, where an int fills the low half of a size_t.
    api.cuDeviceGetAttribute(static_cast<char*>(properties) + offset,
                             static_cast<CUdevice_attribute>(attribute_or_count), device);
    offset += type == wide ? sizeof(size_t) : sizeof(int);
  }
}

}  // namespace cudart
