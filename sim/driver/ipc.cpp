// Sharing plain blocks and pools with other processes. Only the exporter counts shared memory.
#include <unistd.h>

#include <map>
#include <tuple>

#include "driver/capture.h"
#include "driver/pool.h"
#include "driver/ticket.h"

namespace sim {
namespace {

using Subject = Ticket::Subject;

using OpenBlock = std::tuple<const Context*, int, uint64_t>;  // with the ticket's pid and id

auto& imported_heap = *new Heap{Heap::Type::device};
auto& open_blocks = *new std::map<OpenBlock, CUdeviceptr>;

void export_block(void* handle, Subject subject, CUdeviceptr address, Origin origin) {
  Allocation* block = allocation_holding(address);
  require(block != nullptr && block->origin == origin && block->place == Place::device);
  block->written = true;  // by the importer, perhaps
  write_ticket(handle,
               issue_ticket(subject, block->device, block->bytes, block->size_bytes, block->id));
}

void get_handle(CUipcMemHandle* handle, CUdeviceptr address) {
  export_block(handle, Subject::block, address, Origin::plain);
}

void open_handle(CUdeviceptr* address, const CUipcMemHandle& handle, unsigned flags) {
  require(address != nullptr && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  Context& context = current_context();
  forbid_during_capture();
  const Ticket ticket = read_ticket(&handle, Subject::block);
  require(ticket.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
  const OpenBlock key{&context, ticket.pid, ticket.id};
  if (const auto found = open_blocks.find(key); found != open_blocks.end()) {
    *address = found->second;
    ++allocation_at(*address).references;
    return;
  }
  const std::shared_ptr<void> entry{nullptr, [key](void*) { open_blocks.erase(key); }};
  *address = add_allocation({.origin = Origin::ipc,
                             .size_bytes = ticket.size_bytes,
                             .device = device_at(ticket.location()),
                             .context = &context,
                             .heap = &imported_heap,
                             .bytes = ticket.open(),
                             .owner = entry})
                 .address;
  open_blocks[key] = *address;
}

void close_handle(CUdeviceptr address) {
  forbid_during_capture();
  Allocation& block = allocation_at(address);
  require(block.origin == Origin::ipc);
  if (--block.references == 0) remove_allocation(block);
}

void export_pool(void* shareable_handle, CUmemoryPool handle, CUmemAllocationHandleType type,
                 unsigned long long flags) {
  const Pool& pool = *get_pool(handle);
  require(flags == 0 && (pool.properties.handleTypes & type) != 0);
  require(pool.place == Place::device, CUDA_ERROR_NOT_SUPPORTED);
  export_ticket(shareable_handle, type, issue_ticket(Subject::pool, pool.device));
}

void import_pool(CUmemoryPool* handle, void* shareable_handle, CUmemAllocationHandleType type,
                 unsigned long long flags) {
  require(handle != nullptr && flags == 0);
  const Ticket ticket = import_ticket(shareable_handle, type, Subject::pool);
  Pool pool = pool_from(Pool::Role::imported, {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location = ticket.location()});
  pool.exporter_pid = ticket.pid;
  *handle = add_pool(pool);
}

void export_pointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  export_block(data, Subject::pool_block, address, Origin::pool);
}

void import_pointer(CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* data) {
  const auto& pool = get_pool(handle);
  const Ticket ticket = read_ticket(data, Subject::pool_block);
  require(address != nullptr && pool->exporter_pid == static_cast<uint32_t>(ticket.pid));
  *address = add_allocation({.origin = Origin::pool_import,
                             .size_bytes = ticket.size_bytes,
                             .device = pool->device,
                             .pool = pool.get(),
                             .heap = &imported_heap,
                             .bytes = ticket.open(),
                             .owner = pool})
                 .address;
}

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuIpcGetMemHandle, , 4010, 2, get_handle);
SIM_EXPORT(cuIpcOpenMemHandle, , 4010, 3, open_handle);
SIM_EXPORT(cuIpcOpenMemHandle, _v2, 11000, 3, open_handle);
SIM_EXPORT(cuIpcCloseMemHandle, , 4010, 1, close_handle);
SIM_EXPORT(cuMemPoolExportToShareableHandle, , 11020, 4, export_pool);
SIM_EXPORT(cuMemPoolImportFromShareableHandle, , 11020, 4, import_pool);
SIM_EXPORT(cuMemPoolExportPointer, , 11020, 2, export_pointer);
SIM_EXPORT(cuMemPoolImportPointer, , 11020, 3, import_pointer);
