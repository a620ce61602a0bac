// Turns the driver's notices into records. Each older layout is a prefix of the newest.
#include "cupti/record.h"

#include <unistd.h>

#include <cstring>

#include "cupti/settings.h"

namespace sim::cupti {
namespace {

using Action = Notice::Action;

CUpti_ActivityMemoryKind memory_kind(Notice::Memory memory) {
  switch (memory) {
    case Notice::Memory::device: return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    case Notice::Memory::pinned: return CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    case Notice::Memory::managed: return CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
    case Notice::Memory::array: return CUPTI_ACTIVITY_MEMORY_KIND_ARRAY;
    case Notice::Memory::device_static: return CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC;
    case Notice::Memory::managed_static: return CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC;
  }
  return CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN;
}

CUpti_ActivityMemoryPoolType pool_type(const Notice::Pool& pool) {
  if (pool.address == 0) return CUPTI_ACTIVITY_MEMORY_POOL_TYPE_INVALID;
  return pool.exporter_pid == 0 ? CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL
                                : CUPTI_ACTIVITY_MEMORY_POOL_TYPE_IMPORTED;
}

CUpti_ActivityMemoryPoolOperationType pool_operation(Action action) {
  if (action == Action::pool_created) return CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_CREATED;
  return action == Action::pool_trimmed ? CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_TRIMMED
                                        : CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED;
}

uint32_t own_pid() {
  static const uint32_t pid = getpid();  // a forked child makes no records
  return pid;
}

CUpti_ActivityMemory4 memory_record(const Notice& notice) {
  const Notice::Pool& pool = notice.pool;
  return {.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
          .memoryOperationType = notice.action == Action::allocated
                                     ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
                                     : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
          .memoryKind = memory_kind(notice.memory),
          .correlationId = notice.correlation_id,
          .address = notice.address,
          .bytes = settings().unknowns ? (notice.size_bytes + 511) / 512 * 512 : notice.size_bytes,
          .timestamp = notice.time_ns,
          .processId = own_pid(),
          .deviceId = notice.device,
          .contextId = notice.context_id,
          .streamId = notice.stream_id,
          .name = notice.name,
          .isAsync = notice.stream_id != kNoId,
          .memoryPoolConfig = {
              .memoryPoolType = pool_type(pool),
              .address = pool.address,
              .releaseThreshold = pool.threshold_bytes,
              .pool = {pool.exporter_pid == 0 ? pool.reserved_bytes : pool.exporter_pid},
              .utilizedSize = pool.used_bytes}};
}

CUpti_ActivityMemoryPool3 pool_record(const Notice& notice) {
  return {.kind = CUPTI_ACTIVITY_KIND_MEMORY_POOL,
          .memoryPoolOperationType = pool_operation(notice.action),
          .memoryPoolType = pool_type(notice.pool),
          .correlationId = notice.correlation_id,
          .processId = own_pid(),
          .deviceId = notice.device,
          .minBytesToKeep = notice.size_bytes,
          .address = notice.pool.address,
          .size = notice.pool.reserved_bytes,
          .releaseThreshold = notice.pool.threshold_bytes,
          .timestamp = notice.time_ns,
          .utilizedSize = notice.pool.used_bytes,
          .isManagedPool = notice.pool.managed};
}

}  // namespace

CUpti_ActivityKind kind_of(const Notice& notice) {
  const bool is_memory = notice.action == Action::allocated || notice.action == Action::released;
  return is_memory ? CUPTI_ACTIVITY_KIND_MEMORY2 : CUPTI_ACTIVITY_KIND_MEMORY_POOL;
}

size_t record_bytes(CUpti_ActivityKind kind) {
  const uint32_t version = settings().version;
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY2) {
    return version >= 24 ? sizeof(CUpti_ActivityMemory4) : sizeof(CUpti_ActivityMemory3);
  }
  if (kind != CUPTI_ACTIVITY_KIND_MEMORY_POOL) return 0;
  return version >= 130000 ? sizeof(CUpti_ActivityMemoryPool3) : sizeof(CUpti_ActivityMemoryPool2);
}

void write_record(const Notice& notice, uint8_t* to) {
  const CUpti_ActivityKind kind = kind_of(notice);
  const auto write = [&](const auto& record) { std::memcpy(to, &record, record_bytes(kind)); };
  if (kind == CUPTI_ACTIVITY_KIND_MEMORY2) {
    write(memory_record(notice));
  } else {
    write(pool_record(notice));
  }
}

}  // namespace sim::cupti
