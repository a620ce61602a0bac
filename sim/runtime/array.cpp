// Arrays and mipmapped arrays.
#include "runtime/array.h"

#include <cuda_runtime_api.h>

#include <initializer_list>

#include "runtime/call.h"

namespace cudart {
namespace {

constexpr struct {
  cudaChannelFormatKind kind;
  int bits;
  CUarray_format format;
} kFormats[] = {{cudaChannelFormatKindUnsigned, 8, CU_AD_FORMAT_UNSIGNED_INT8},
                {cudaChannelFormatKindUnsigned, 16, CU_AD_FORMAT_UNSIGNED_INT16},
                {cudaChannelFormatKindUnsigned, 32, CU_AD_FORMAT_UNSIGNED_INT32},
                {cudaChannelFormatKindSigned, 8, CU_AD_FORMAT_SIGNED_INT8},
                {cudaChannelFormatKindSigned, 16, CU_AD_FORMAT_SIGNED_INT16},
                {cudaChannelFormatKindSigned, 32, CU_AD_FORMAT_SIGNED_INT32},
                {cudaChannelFormatKindFloat, 16, CU_AD_FORMAT_HALF},
                {cudaChannelFormatKindFloat, 32, CU_AD_FORMAT_FLOAT}};

CUDA_ARRAY3D_DESCRIPTOR describe(const cudaChannelFormatDesc* channels, cudaExtent extent,
                                 unsigned flags) {
  const CUarray_format format = format_of(deref(channels));
  return {extent.width, extent.height, extent.depth, format, count_of(*channels), flags};
}

void allocate_3d_array(cudaArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent,
                       unsigned flags) {
  const auto shape = describe(channels, extent, flags);
  in_context().cuArray3DCreate(array, &shape);
}

void allocate_array(cudaArray_t* array, const cudaChannelFormatDesc* channels, size_t width,
                    size_t height, unsigned flags) {
  allocate_3d_array(array, channels, {width, height, 0}, flags);
}

void allocate_mipmap(cudaMipmappedArray_t* array, const cudaChannelFormatDesc* channels,
                     cudaExtent extent, unsigned level_count, unsigned flags) {
  const auto shape = describe(channels, extent, flags);
  in_context().cuMipmappedArrayCreate(array, &shape, level_count);
}

void get_array_info(cudaChannelFormatDesc* channels, cudaExtent* extent, unsigned* flags,
                    cudaArray_const_t array) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  in_context().cuArray3DGetDescriptor(&shape, array);
  if (channels != nullptr) *channels = channels_of(shape.Format, shape.NumChannels);
  if (extent != nullptr) *extent = {shape.Width, shape.Height, shape.Depth};
  if (flags != nullptr) *flags = shape.Flags;
}

}  // namespace

CUarray_format format_of(const cudaChannelFormatDesc& channels) {
  for (const auto& entry : kFormats) {
    if (entry.kind == channels.f && entry.bits == channels.x) return entry.format;
  }
  throw Failure{cudaErrorInvalidChannelDescriptor};
}

unsigned count_of(const cudaChannelFormatDesc& channels) {
  unsigned count = 0;
  for (const int bits : {channels.x, channels.y, channels.z, channels.w}) count += bits != 0;
  return count;
}

cudaChannelFormatDesc channels_of(CUarray_format format, unsigned count) {
  for (const auto& entry : kFormats) {
    const auto bits = [&](unsigned channel) { return channel < count ? entry.bits : 0; };
    if (entry.format == format) return {bits(0), bits(1), bits(2), bits(3), entry.kind};
  }
  throw Failure{cudaErrorInvalidChannelDescriptor};
}

size_t element_bytes(cudaArray_const_t array) {
  if (array == nullptr) return 1;
  cudaChannelFormatDesc channels{};
  get_array_info(&channels, nullptr, nullptr, array);
  return count_of(channels) * channels.x / 8;
}

}  // namespace cudart

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                            cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

using namespace cudart;
SIM_EXPORT(cudaMallocArray, 5, allocate_array);
SIM_EXPORT(cudaMalloc3DArray, 4, allocate_3d_array);
SIM_EXPORT(cudaMallocMipmappedArray, 5, allocate_mipmap);
SIM_EXPORT(cudaGetMipmappedArrayLevel, 3, in_context().cuMipmappedArrayGetLevel);
SIM_EXPORT(cudaArrayGetMemoryRequirements, 3, in_context().cuArrayGetMemoryRequirements);
SIM_EXPORT(cudaMipmappedArrayGetMemoryRequirements, 3,
           in_context().cuMipmappedArrayGetMemoryRequirements);
SIM_EXPORT(cudaArrayGetInfo, 4, get_array_info);
SIM_EXPORT(cudaGetChannelDesc, 2, [](auto channels, auto array) {
  get_array_info(&deref(channels), nullptr, nullptr, array);
});
SIM_EXPORT(cudaFreeArray, 1, [](void* array) { release(in_context().cuArrayDestroy, array); });
SIM_EXPORT(cudaFreeMipmappedArray, 1,
           [](void* array) { release(in_context().cuMipmappedArrayDestroy, array); });
