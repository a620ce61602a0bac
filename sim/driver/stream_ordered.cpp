// Stream-ordered allocation: from a pool or, under capture, as a node of the graph.
#include "driver/capture.h"
#include "driver/graph_memory.h"
#include "driver/pool.h"
#include "driver/results.h"

namespace sim {
namespace {

CUdeviceptr allocate(Stream& stream, const std::shared_ptr<Pool>& pool, size_t size_bytes) {
  static auto& pool_heap = *new Heap{Heap::Type::device};
  require(pool->role != Pool::Role::imported);
  if (size_bytes == 0) {
    note_request(0);
    return 0;
  }
  if (stream.capture != nullptr) {
    const Step step = allocation_step(pool->properties, size_bytes);
    capture_step(stream, step);
    return step.buffer->address;
  }
  Device* device = pool->device != nullptr ? pool->device : stream.context->device;
  Heap& heap = pool->place == Place::device ? pool_heap : heap_for(pool->place, *device);
  return add_allocation({.origin = Origin::pool,
                         .place = pool->place,
                         .size_bytes = size_bytes,
                         .device = device,
                         .pool = pool.get(),
                         .heap = &heap,
                         .owner = pool},
                        stream.id)
      .address;
}

void allocate_from(CUdeviceptr* address, size_t size_bytes, CUmemoryPool pool, CUstream stream) {
  require(address != nullptr);
  *address = allocate(use_stream(stream), get_pool(pool), size_bytes);
}

void allocate_async(CUdeviceptr* address, size_t size_bytes, CUstream stream) {
  allocate_from(address, size_bytes, current_pool(*get_stream(stream).context->device), stream);
}

void free_async(CUdeviceptr address, CUstream handle) {
  Stream& stream = use_stream(handle);
  if (address == 0) return;
  if (stream.capture != nullptr) {
    capture_step(stream, free_step(*stream.capture->graph, address));
  } else {
    remove_allocation(freeable_at(address), Cause::program, stream.id);
  }
}

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT_TWINS(cuMemAllocAsync, , _ptsz, 11020, 3, allocate_async);
SIM_EXPORT_TWINS(cuMemAllocFromPoolAsync, , _ptsz, 11020, 4, allocate_from);
SIM_EXPORT_TWINS(cuMemFreeAsync, , _ptsz, 11020, 2, free_async);
