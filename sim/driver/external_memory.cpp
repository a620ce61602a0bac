// Memory that another API, such as Vulkan, has exported as a descriptor. That API still owns it.
#include <unistd.h>

#include <map>

#include "driver/allocation.h"

namespace sim {
namespace {

auto& external_heap = *new Heap{Heap::Type::device};
auto& external_sizes = *new std::map<CUdeviceptr, size_t>;

void import_memory(CUexternalMemory* handle, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description) {
  static CUdeviceptr last_handle = 0;
  current_context();
  require(handle != nullptr && deref(description).size != 0);
  require(description->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, CUDA_ERROR_NOT_SUPPORTED);
  // The descriptor passes to the driver.
  require(close(description->handle.fd) == 0, CUDA_ERROR_INVALID_HANDLE);
  external_sizes[++last_handle] = description->size;
  *handle = static_cast<CUexternalMemory>(as_pointer(last_handle));
}

void map_buffer(CUdeviceptr* address, CUexternalMemory handle,
                const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  Context& context = current_context();
  const auto found = external_sizes.find(as_address(handle));
  require(found != external_sizes.end(), CUDA_ERROR_INVALID_HANDLE);
  require(address != nullptr && deref(buffer).flags == 0 && buffer->offset <= found->second &&
          buffer->size <= found->second - buffer->offset);
  const Allocation& block = add_allocation({.origin = Origin::external,
                                            .size_bytes = buffer->size,
                                            .device = context.device,
                                            .context = &context,
                                            .heap = &external_heap});
  clear_bytes(block.bytes, block.size_bytes);
  *address = block.address;
}

void destroy_memory(CUexternalMemory handle) {
  require(external_sizes.erase(as_address(handle)) == 1, CUDA_ERROR_INVALID_HANDLE);
}

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuImportExternalMemory, , 10000, 2, import_memory);
SIM_EXPORT(cuExternalMemoryGetMappedBuffer, , 10000, 3, map_buffer);
SIM_EXPORT(cuDestroyExternalMemory, , 10000, 1, destroy_memory);
