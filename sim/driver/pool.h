// Memory that is reserved in bulk and handed out in pieces: stream-ordered pools and graph memory.
#pragma once

#include "driver/allocation.h"

namespace sim {

struct Pool {
  enum class Role { created, default_pool, imported, graph };

  Role role;
  Place place;
  Device* device;  // null on the host
  CUmemPoolProps properties{};
  uint64_t threshold_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t used_high_bytes = 0;
  uint64_t reserved_bytes = 0;
  uint64_t reserved_high_bytes = 0;
  CUdeviceptr base_address = 0;  // names the pool in CUPTI's records, which lack its handle
  uint32_t exporter_pid = 0;
  bool destroyed = false;  // its last allocation keeps it alive
  int reuse_policies[3] = {1, 1, 1};
};

/// Reserves enough to hand out `size_bytes` more, or fails the call as out of memory.
void make_room(Pool& pool, size_t size_bytes);
void lend(Pool& pool, size_t size_bytes);
void take_back(Pool& pool, size_t size_bytes);
void trim(Pool& pool, size_t keep_bytes);

/// Sets a high-water mark back to the current figure. `value` must point at zero.
void reset_high(uint64_t& high_bytes, uint64_t current_bytes, const void* value);

Notice::Pool describe(const Pool& pool);

/// Checks `properties`, and makes the pool that they describe.
Pool pool_from(Pool::Role role, const CUmemPoolProps& properties);

CUmemoryPool add_pool(const Pool& pool);
const std::shared_ptr<Pool>& get_pool(CUmemoryPool handle);

/// The pool that cuMemAllocAsync draws on.
CUmemoryPool current_pool(const Device& device);

/// What any synchronization does: trims each pool to its release threshold.
void release_idle_pool_memory();

}  // namespace sim
