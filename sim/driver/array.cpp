// Arrays and mipmapped arrays of the eight plain formats.
#include "driver/array.h"

#include <bit>

#include "driver/allocation.h"
#include "driver/capture.h"
#include "driver/registry.h"

namespace sim {
namespace {

using Shape = CUDA_ARRAY3D_DESCRIPTOR;

struct Array {
  Context* context;
  Shape shape;
  CUdeviceptr address;  // 0 if the array is sparse or its mapping is deferred
  bool is_level = false;
};

struct Mipmap {
  Context* context;
  std::vector<Array*> levels;
};

auto& arrays = *new Registry<CUarray, Array>;
auto& mipmaps = *new Registry<CUmipmappedArray, Mipmap>;

size_t channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: refuse_part("an array of a packed or compressed format");
  }
}

size_t row_bytes(const Shape& shape) {
  return shape.Width * shape.NumChannels * channel_bytes(shape.Format);
}

size_t size_of(const Shape& shape) {
  require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4);
  require(shape.Width != 0 && std::max(shape.Width, shape.Height) <= 131072 &&
          shape.Depth <= 16384);
  return row_bytes(shape) * std::max<size_t>(shape.Height, 1) * std::max<size_t>(shape.Depth, 1);
}

// Layers and cube faces are the same in number on every level.
bool has_true_depth(const Shape& shape) {
  return (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) == 0;
}

Shape level_of(Shape shape, unsigned level) {
  const auto shrink = [&](size_t& extent) {
    if (extent != 0) extent = std::max<size_t>(extent >> level, 1);
  };
  shrink(shape.Width);
  shrink(shape.Height);
  if (has_true_depth(shape)) shrink(shape.Depth);
  return shape;
}

CUdeviceptr allocate(const Shape& shape, size_t size_bytes) {
  Context& context = current_context();
  forbid_during_capture();
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  return allocate_in(context, Origin::array, Place::device, size_bytes).address;
}

void release_array_memory(CUdeviceptr address) {
  forbid_during_capture();
  if (address != 0) remove_allocation(allocation_at(address));
}

// Takes the descriptors of two and of three dimensions, in either ABI.
constexpr auto create_array = [](CUarray* handle, const auto* descriptor) {
  require(handle != nullptr && descriptor != nullptr);
  Shape shape{descriptor->Width, descriptor->Height, 0, descriptor->Format,
              descriptor->NumChannels};
  if constexpr (requires { descriptor->Depth; }) {
    shape.Depth = descriptor->Depth;
    shape.Flags = descriptor->Flags;
  }
  arrays.create(handle, {&current_context(), shape, allocate(shape, size_of(shape))});
};

constexpr auto get_descriptor = [](auto* descriptor, CUarray handle) {
  const Shape& shape = arrays.get(handle).shape;
  deref(descriptor).Width = shape.Width;
  descriptor->Height = shape.Height;
  descriptor->Format = shape.Format;
  descriptor->NumChannels = shape.NumChannels;
  if constexpr (requires { descriptor->Depth; }) {
    descriptor->Depth = shape.Depth;
    descriptor->Flags = shape.Flags;
  }
};

void destroy_array(CUarray handle) {
  Array& array = arrays.get(handle);
  require(!array.is_level);
  release_array_memory(array.address);
  arrays.erase(array);
}

void create_mipmap(CUmipmappedArray* handle, const Shape* descriptor, unsigned level_count) {
  require(handle != nullptr);
  const Shape& shape = deref(descriptor);
  size_t size_bytes = size_of(shape);
  const size_t extent =
      std::max({shape.Width, shape.Height, has_true_depth(shape) ? shape.Depth : 0});
  level_count = std::clamp<unsigned>(level_count, 1, std::bit_width(extent));
  for (unsigned level = 1; level < level_count; ++level)
    size_bytes += size_of(level_of(shape, level));
  CUdeviceptr address = allocate(shape, size_bytes);
  Mipmap& mipmap = mipmaps.create(handle, {&current_context()});
  for (unsigned level = 0; level < level_count; ++level) {
    mipmap.levels.push_back(&arrays.add({mipmap.context, level_of(shape, level), address, true}));
    if (address != 0) address += size_of(level_of(shape, level));
  }
}

void get_level(CUarray* array, CUmipmappedArray handle, unsigned level) {
  const Mipmap& mipmap = mipmaps.get(handle);
  require(level < mipmap.levels.size());
  deref(array) = arrays.handle_of(mipmap.levels[level]);
}

void destroy_mipmap(CUmipmappedArray handle) {
  Mipmap& mipmap = mipmaps.get(handle);
  release_array_memory(mipmap.levels.front()->address);
  for (Array* level : mipmap.levels) arrays.erase(*level);
  mipmaps.erase(mipmap);
}

// As on a GPU, only an array whose mapping is deferred tells its size.
CUDA_ARRAY_MEMORY_REQUIREMENTS requirements_of(const std::vector<Array*>& levels) {
  require((levels.front()->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING) != 0);
  size_t size_bytes = 0;
  for (const Array* level : levels) size_bytes += size_of(level->shape);
  return {round_up(size_bytes, 64 * kKiB), 64 * kKiB};
}

}  // namespace

Rows rows_of(CUarray handle) {
  const Array& array = arrays.get(handle);
  require(array.address != 0);
  return {array.address, row_bytes(array.shape), std::max<size_t>(array.shape.Height, 1)};
}

void check_array(CUarray handle) { arrays.get(handle); }
void check_array(CUmipmappedArray handle) { mipmaps.get(handle); }

// Their memory goes with the context's other allocations.
void reclaim_arrays(const Context& context) {
  for (Mipmap* mipmap : mipmaps.owned_by(context)) mipmaps.erase(*mipmap);
  for (Array* array : arrays.owned_by(context)) arrays.erase(*array);
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuArrayCreate, , 2000, 2, create_array);
SIM_EXPORT(cuArrayCreate, _v2, 3020, 2, create_array);
SIM_EXPORT(cuArray3DCreate, , 2000, 2, create_array);
SIM_EXPORT(cuArray3DCreate, _v2, 3020, 2, create_array);
SIM_EXPORT(cuArrayGetDescriptor, , 2000, 2, get_descriptor);
SIM_EXPORT(cuArrayGetDescriptor, _v2, 3020, 2, get_descriptor);
SIM_EXPORT(cuArray3DGetDescriptor, , 2000, 2, get_descriptor);
SIM_EXPORT(cuArray3DGetDescriptor, _v2, 3020, 2, get_descriptor);
SIM_EXPORT(cuArrayDestroy, , 2000, 1, destroy_array);
SIM_EXPORT(cuMipmappedArrayCreate, , 5000, 3, create_mipmap);
SIM_EXPORT(cuMipmappedArrayGetLevel, , 5000, 3, get_level);
SIM_EXPORT(cuMipmappedArrayDestroy, , 5000, 1, destroy_mipmap);
SIM_EXPORT(cuArrayGetMemoryRequirements, , 11060, 3, [](auto needs, auto array, CUdevice) {
  deref(needs) = requirements_of({&arrays.get(array)});
});
SIM_EXPORT(cuMipmappedArrayGetMemoryRequirements, , 11060, 3, [](auto needs, auto array, CUdevice) {
  deref(needs) = requirements_of(mipmaps.get(array).levels);
});
