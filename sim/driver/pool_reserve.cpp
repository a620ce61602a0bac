// How a pool grows and shrinks.
#include "driver/pool.h"

namespace sim {
namespace {

// A tiny device would be filled by one full step.
size_t step_bytes(const Pool& pool) {
  const bool tiny = pool.device != nullptr && pool.device->model.total_bytes < kGiB;
  return tiny ? kPageBytes : 32 * kMiB;
}

// Updates the pool's figures, the device's free memory and the books.
void resize(Pool& pool, uint64_t used_bytes, uint64_t reserved_bytes) {
  if (pool.place == Place::device) {
    Device& device = *pool.device;
    if (reserved_bytes > pool.reserved_bytes) device.occupy(reserved_bytes - pool.reserved_bytes);
    if (reserved_bytes < pool.reserved_bytes) device.vacate(pool.reserved_bytes - reserved_bytes);
    DeviceBooks& accounts = device.accounts();
    if (pool.role == Pool::Role::graph) {
      accounts.graph_reserved_bytes = reserved_bytes;
    } else {
      accounts.pool_reserved_bytes += reserved_bytes - pool.reserved_bytes;
      accounts.pool_used_bytes += used_bytes - pool.used_bytes;
    }
  }
  pool.used_bytes = used_bytes;
  pool.reserved_bytes = reserved_bytes;
  pool.used_high_bytes = std::max(pool.used_high_bytes, used_bytes);
  pool.reserved_high_bytes = std::max(pool.reserved_high_bytes, reserved_bytes);
}

}  // namespace

void make_room(Pool& pool, size_t size_bytes) {
  const size_t limit_bytes =
      pool.properties.maxSize == 0 ? kMaxDeviceBytes : pool.properties.maxSize;
  require(size_bytes <= std::min(limit_bytes - pool.used_bytes, kMaxDeviceBytes),
          CUDA_ERROR_OUT_OF_MEMORY);
  const size_t needed_bytes = pool.used_bytes + size_bytes;
  if (needed_bytes <= pool.reserved_bytes) return;
  resize(pool, pool.used_bytes, round_up(needed_bytes, step_bytes(pool)));
}

void lend(Pool& pool, size_t size_bytes) {
  resize(pool, pool.used_bytes + size_bytes, pool.reserved_bytes);
}

void take_back(Pool& pool, size_t size_bytes) {
  resize(pool, pool.used_bytes - size_bytes, pool.reserved_bytes);
  if (pool.destroyed) trim(pool, 0);
}

void trim(Pool& pool, size_t keep_bytes) {
  if (keep_bytes >= pool.reserved_bytes) return;
  const size_t kept_bytes = std::max<size_t>(keep_bytes, pool.used_bytes);
  resize(pool, pool.used_bytes, round_up(kept_bytes, step_bytes(pool)));
}

void reset_high(uint64_t& high_bytes, uint64_t current_bytes, const void* value) {
  require(deref(static_cast<const uint64_t*>(value)) == 0);
  high_bytes = current_bytes;
}

}  // namespace sim
