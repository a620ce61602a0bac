// Texture and surface objects, whose descriptions the two APIs lay out differently.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "runtime/array.h"
#include "runtime/call.h"

namespace cudart {
namespace {

// The two APIs agree up to here, where CUDA 12's runtime ends the struct.
constexpr size_t kViewBytes = offsetof(CUDA_RESOURCE_VIEW_DESC, reserved);

constexpr struct {
  int cudaTextureDesc::*field;
  unsigned flag;
} kSamplingFlags[] = {
    {&cudaTextureDesc::sRGB, CU_TRSF_SRGB},
    {&cudaTextureDesc::normalizedCoords, CU_TRSF_NORMALIZED_COORDINATES},
    {&cudaTextureDesc::disableTrilinearOptimization, CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION},
    {&cudaTextureDesc::seamlessCubemap, CU_TRSF_SEAMLESS_CUBEMAP}};

CUDA_RESOURCE_DESC driver_resource(const cudaResourceDesc* resource) {
  CUDA_RESOURCE_DESC result{convert<CUresourcetype>(deref(resource).resType)};
  if (resource->resType == cudaResourceTypeLinear) {
    const auto& [pointer, channels, size_bytes] = resource->res.linear;
    result.res.linear = {convert<CUdeviceptr>(pointer), format_of(channels), count_of(channels),
                         size_bytes};
  } else if (resource->resType == cudaResourceTypePitch2D) {
    const auto& [pointer, channels, width, height, pitch_bytes] = resource->res.pitch2D;
    result.res.pitch2D = {convert<CUdeviceptr>(pointer),
                          format_of(channels),
                          count_of(channels),
                          width,
                          height,
                          pitch_bytes};
  } else if (resource->resType == cudaResourceTypeArray) {
    result.res.array = {convert<CUarray>(resource->res.array.array)};
  } else {
    result.res.mipmap = {convert<CUmipmappedArray>(resource->res.mipmap.mipmap)};
  }
  return result;
}

template <class Function>
void get_resource(const Function& function, cudaResourceDesc* result, CUtexObject object) {
  CUDA_RESOURCE_DESC resource{};
  function(&resource, object);
  deref(result).resType = convert<cudaResourceType>(resource.resType);
  if (resource.resType == CU_RESOURCE_TYPE_LINEAR) {
    const auto& [address, format, count, size_bytes] = resource.res.linear;
    result->res.linear = {convert<void*>(address), channels_of(format, count), size_bytes};
  } else if (resource.resType == CU_RESOURCE_TYPE_PITCH2D) {
    const auto& [address, format, count, width, height, pitch_bytes] = resource.res.pitch2D;
    result->res.pitch2D = {convert<void*>(address), channels_of(format, count), width, height,
                           pitch_bytes};
  } else if (resource.resType == CU_RESOURCE_TYPE_ARRAY) {
    result->res.array = {convert<cudaArray_t>(resource.res.array.hArray)};
  } else {
    result->res.mipmap = {convert<cudaMipmappedArray_t>(resource.res.mipmap.hMipmappedArray)};
  }
}

// Copies the fields that have the same names in both APIs.
template <class To, class From>
To shared_sampling(const From& from) {
  To to{};
  const auto assign = []<class T>(T& field, auto value) { field = convert<T>(value); };
  for (int axis = 0; axis < 3; ++axis) assign(to.addressMode[axis], from.addressMode[axis]);
  assign(to.filterMode, from.filterMode);
  assign(to.mipmapFilterMode, from.mipmapFilterMode);
  to.maxAnisotropy = from.maxAnisotropy;
  to.mipmapLevelBias = from.mipmapLevelBias;
  to.minMipmapLevelClamp = from.minMipmapLevelClamp;
  to.maxMipmapLevelClamp = from.maxMipmapLevelClamp;
  std::ranges::copy(from.borderColor, to.borderColor);
  return to;
}

void create_texture(cudaTextureObject_t* texture, const cudaResourceDesc* resource,
                    const cudaTextureDesc* wanted, const cudaResourceViewDesc* part) {
  const CUDA_RESOURCE_DESC memory = driver_resource(resource);
  auto sampling = shared_sampling<CUDA_TEXTURE_DESC>(deref(wanted));
  if (wanted->readMode == cudaReadModeElementType) sampling.flags = CU_TRSF_READ_AS_INTEGER;
  for (const auto& [field, flag] : kSamplingFlags) sampling.flags |= wanted->*field != 0 ? flag : 0;
  CUDA_RESOURCE_VIEW_DESC view{};
  if (part != nullptr) std::memcpy(&view, part, kViewBytes);
  in_context().cuTexObjectCreate(texture, &memory, &sampling, part == nullptr ? nullptr : &view);
}

void get_sampling(cudaTextureDesc* result, cudaTextureObject_t texture) {
  CUDA_TEXTURE_DESC sampling{};
  in_context().cuTexObjectGetTextureDesc(&sampling, texture);
  deref(result) = shared_sampling<cudaTextureDesc>(sampling);
  const bool as_elements = (sampling.flags & CU_TRSF_READ_AS_INTEGER) != 0;
  result->readMode = as_elements ? cudaReadModeElementType : cudaReadModeNormalizedFloat;
  for (const auto& [field, flag] : kSamplingFlags) result->*field = (sampling.flags & flag) != 0;
}

void get_view(cudaResourceViewDesc* result, cudaTextureObject_t texture) {
  CUDA_RESOURCE_VIEW_DESC view{};
  in_context().cuTexObjectGetResourceViewDesc(&view, texture);
  std::memcpy(&deref(result), &view, kViewBytes);
}

void create_surface(cudaSurfaceObject_t* surface, const cudaResourceDesc* resource) {
  const CUDA_RESOURCE_DESC memory = driver_resource(resource);
  in_context().cuSurfObjectCreate(surface, &memory);
}

}  // namespace
}  // namespace cudart

using namespace cudart;
SIM_EXPORT(cudaCreateTextureObject, 4, create_texture);
SIM_EXPORT(cudaDestroyTextureObject, 1, in_context().cuTexObjectDestroy);
SIM_EXPORT(cudaGetTextureObjectResourceDesc, 2,
           [](auto... all) { get_resource(in_context().cuTexObjectGetResourceDesc, all...); });
SIM_EXPORT(cudaGetTextureObjectTextureDesc, 2, get_sampling);
SIM_EXPORT(cudaGetTextureObjectResourceViewDesc, 2, get_view);
SIM_EXPORT(cudaCreateSurfaceObject, 2, create_surface);
SIM_EXPORT(cudaDestroySurfaceObject, 1, in_context().cuSurfObjectDestroy);
SIM_EXPORT(cudaGetSurfaceObjectResourceDesc, 2,
           [](auto... all) { get_resource(in_context().cuSurfObjectGetResourceDesc, all...); });
