// Packs tickets into IPC handles and file descriptors.
#include "driver/ticket.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace sim {

static_assert(sizeof(Ticket) <= CU_IPC_HANDLE_SIZE);

CUmemLocation Ticket::location() const {
  if (physical_device < 0) return {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  const auto device = std::ranges::find(devices(), physical_device, &Device::physical_index);
  require(device != devices().end(), CUDA_ERROR_INVALID_DEVICE);
  return {CU_MEM_LOCATION_TYPE_DEVICE, device->ordinal};
}

Ticket issue_ticket(Ticket::Subject subject, const Device* device, Bytes bytes, size_t size_bytes,
                    uint64_t id) {
  return {subject,    getpid(),     device == nullptr ? -1 : device->physical_index,
          bytes.file, bytes.offset, size_bytes,
          id};
}

void write_ticket(void* handle, const Ticket& ticket) {
  require(handle != nullptr);
  std::memset(handle, 0, CU_IPC_HANDLE_SIZE);
  std::memcpy(handle, &ticket, sizeof(ticket));
}

Ticket read_ticket(const void* handle, Ticket::Subject subject) {
  require(handle != nullptr);
  Ticket ticket{};
  std::memcpy(&ticket, handle, sizeof(ticket));
  require(ticket.subject == subject);
  return ticket;
}

void export_ticket(void* shareable_handle, CUmemAllocationHandleType type, const Ticket& ticket) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
  int& file = deref(static_cast<int*>(shareable_handle));
  file = memfd_create("simulated-gpu-handle", 0);
  require(file >= 0 && write(file, &ticket, sizeof(ticket)) == sizeof(ticket),
          CUDA_ERROR_OPERATING_SYSTEM);
}

Ticket import_ticket(void* shareable_handle, CUmemAllocationHandleType type,
                     Ticket::Subject subject) {
  require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
  char contents[sizeof(Ticket)];
  const int file = static_cast<int>(as_address(shareable_handle));
  require(pread(file, contents, sizeof(contents), 0) == sizeof(contents));
  return read_ticket(contents, subject);
}

}  // namespace sim
