// Texture and surface objects. They are views of memory that exists already, and only kernels read
// through them, so each is just its descriptions.
#include "driver/texture.h"

#include "driver/allocation.h"
#include "driver/array.h"
#include "driver/registry.h"

namespace sim {
namespace {

struct View {
  Context* context;
  CUDA_RESOURCE_DESC resource;
  CUDA_TEXTURE_DESC sampling;
  CUDA_RESOURCE_VIEW_DESC part;
};

using Views = Registry<void*, View>;
auto& textures = *new Views;
auto& surfaces = *new Views;

View& get_view(const Views& views, CUtexObject handle) {
  return views.get(as_pointer(handle), CUDA_ERROR_INVALID_VALUE);
}

const CUDA_RESOURCE_DESC& checked(const CUDA_RESOURCE_DESC* resource) {
  const auto& memory = deref(resource).res;
  switch (resource->resType) {
    case CU_RESOURCE_TYPE_ARRAY: check_array(memory.array.hArray); break;
    case CU_RESOURCE_TYPE_MIPMAPPED_ARRAY: check_array(memory.mipmap.hMipmappedArray); break;
    case CU_RESOURCE_TYPE_LINEAR: deref(allocation_holding(memory.linear.devPtr)); break;
    case CU_RESOURCE_TYPE_PITCH2D: deref(allocation_holding(memory.pitch2D.devPtr)); break;
    default: throw Failure{CUDA_ERROR_INVALID_VALUE};
  }
  return *resource;
}

void create_texture(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource,
                    const CUDA_TEXTURE_DESC* sampling, const CUDA_RESOURCE_VIEW_DESC* part) {
  require(handle != nullptr);
  View view{&current_context(), checked(resource), deref(sampling)};
  if (part != nullptr) view.part = *part;
  *handle = as_address(&textures.add(view));
}

void create_surface(CUsurfObject* handle, const CUDA_RESOURCE_DESC* resource) {
  require(handle != nullptr && deref(resource).resType == CU_RESOURCE_TYPE_ARRAY);
  *handle = as_address(&surfaces.add({&current_context(), checked(resource)}));
}

// Programs destroy the handle 0, which they keep for an object that they have not made yet.
void destroy_view(Views& views, CUtexObject handle) {
  if (handle != 0) views.erase(get_view(views, handle));
}

}  // namespace

void reclaim_textures(const Context& context) {
  for (Views* views : {&textures, &surfaces}) {
    for (View* view : views->owned_by(context)) views->erase(*view);
  }
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuTexObjectCreate, , 5000, 4, create_texture);
SIM_EXPORT(cuTexObjectDestroy, , 5000, 1, [](auto handle) { destroy_view(textures, handle); });
SIM_EXPORT(cuTexObjectGetResourceDesc, , 5000, 2, [](auto resource, auto handle) {
  deref(resource) = get_view(textures, handle).resource;
});
SIM_EXPORT(cuTexObjectGetTextureDesc, , 5000, 2, [](auto sampling, auto handle) {
  deref(sampling) = get_view(textures, handle).sampling;
});
SIM_EXPORT(cuTexObjectGetResourceViewDesc, , 5000, 2,
           [](auto part, auto handle) { deref(part) = get_view(textures, handle).part; });
SIM_EXPORT(cuSurfObjectCreate, , 5000, 2, create_surface);
SIM_EXPORT(cuSurfObjectDestroy, , 5000, 1, [](auto handle) { destroy_view(surfaces, handle); });
SIM_EXPORT(cuSurfObjectGetResourceDesc, , 5000, 2, [](auto resource, auto handle) {
  deref(resource) = get_view(surfaces, handle).resource;
});
