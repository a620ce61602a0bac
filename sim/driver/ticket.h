// What one process hands another so that it can reach the same memory.
#pragma once

#include "driver/allocation.h"
#include "driver/storage_files.h"

namespace sim {

/// Fits in CUDA's 64-byte IPC handles. It has no padding, because programs compare handles.
struct Ticket {
  enum class Subject : uint64_t { block = 0x53494d01'00000001, pool, pool_block, physical };

  Subject subject;
  int pid;
  int physical_device;  // -1 on the host
  int64_t file;
  uint64_t offset;
  size_t size_bytes;
  uint64_t id;

  /// The memory as this process reaches it. The exporter must still be running.
  Bytes open() const { return {foreign_storage(pid, static_cast<int>(file)), offset}; }

  /// Fails the call if this process cannot see the exporter's device.
  CUmemLocation location() const;
};

Ticket issue_ticket(Ticket::Subject subject, const Device* device, Bytes bytes = {},
                    size_t size_bytes = 0, uint64_t id = 0);

/// These take any of the 64-byte handles.
void write_ticket(void* handle, const Ticket& ticket);
Ticket read_ticket(const void* handle, Ticket::Subject subject);

/// A shareable handle is a descriptor of a small file that holds the ticket.
void export_ticket(void* shareable_handle, CUmemAllocationHandleType type, const Ticket& ticket);
Ticket import_ticket(void* shareable_handle, CUmemAllocationHandleType type,
                     Ticket::Subject subject);

}  // namespace sim
