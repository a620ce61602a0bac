// Pool handles: creating, choosing, tuning and destroying pools.
#include "driver/pool.h"

#include <map>

#include "driver/capture.h"
#include "driver/tools.h"

namespace sim {
namespace {

struct Choice {
  CUmemoryPool default_pool = nullptr;
  CUmemoryPool chosen = nullptr;
};

auto& pools = *new std::map<CUmemoryPool, std::shared_ptr<Pool>>;
auto& choices = *new std::map<std::pair<Place, const Device*>, Choice>;

void announce(const Pool& pool, Notice::Action action, size_t keep_bytes = 0) {
  if (!tools_are_listening()) return;
  post({.action = action,
        .size_bytes = keep_bytes,
        .device = pool.device == nullptr ? 0 : static_cast<uint32_t>(pool.device->ordinal),
        .pool = describe(pool)});
}

Choice& choice_at(const CUmemLocation& location, CUmemAllocationType type) {
  const Pool pool = pool_from(Pool::Role::default_pool, {.allocType = type, .location = location});
  Choice& choice = choices[{pool.place, pool.device}];
  if (choice.default_pool == nullptr) choice.default_pool = choice.chosen = add_pool(pool);
  return choice;
}

Choice& choice_on(CUdevice device) {
  return choice_at({CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ALLOCATION_TYPE_PINNED);
}

void choose(Choice& choice, CUmemoryPool handle) {
  const Pool& pool = *get_pool(handle);
  const Pool& usual = *get_pool(choice.default_pool);
  require(pool.role != Pool::Role::imported && pool.place == usual.place &&
          pool.device == usual.device);
  choice.chosen = handle;
}

void create_pool(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  require(handle != nullptr);
  forbid_during_capture();
  *handle = add_pool(pool_from(Pool::Role::created, deref(properties)));
}

void destroy_pool(CUmemoryPool handle) {
  forbid_during_capture();
  Pool& pool = *get_pool(handle);
  require(pool.role != Pool::Role::default_pool);
  for (auto& [location, choice] : choices) {
    if (choice.chosen == handle) choice.chosen = choice.default_pool;
  }
  pool.destroyed = true;
  trim(pool, 0);
  announce(pool, Notice::Action::pool_destroyed);
  books().pools.remove(1, Cause::program);
  pools.erase(handle);
}

void trim_to(CUmemoryPool handle, size_t keep_bytes) {
  forbid_during_capture();
  Pool& pool = *get_pool(handle);
  trim(pool, keep_bytes);
  announce(pool, Notice::Action::pool_trimmed, keep_bytes);
}

int& reuse_policy(Pool& pool, CUmemPool_attribute attribute) {
  const auto index =
      static_cast<size_t>(attribute - CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES);
  require(index < std::size(pool.reuse_policies));
  return pool.reuse_policies[index];
}

void get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  forbid_during_capture();
  Pool& pool = *get_pool(handle);
  require(value != nullptr);
  auto* bytes = static_cast<uint64_t*>(value);
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: *bytes = pool.threshold_bytes; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: *bytes = pool.reserved_bytes; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: *bytes = pool.reserved_high_bytes; break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *bytes = pool.used_bytes; break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: *bytes = pool.used_high_bytes; break;
    default: *static_cast<int*>(value) = reuse_policy(pool, attribute);
  }
}

void set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  forbid_during_capture();
  Pool& pool = *get_pool(handle);
  require(value != nullptr);
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      pool.threshold_bytes = *static_cast<uint64_t*>(value);
      break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return reset_high(pool.reserved_high_bytes, pool.reserved_bytes, value);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return reset_high(pool.used_high_bytes, pool.used_bytes, value);
    default: reuse_policy(pool, attribute) = *static_cast<int*>(value);
  }
}

// Every device may reach all memory, so the request is only checked.
void set_access(CUmemoryPool handle, const CUmemAccessDesc* access, size_t count) {
  get_pool(handle);
  for (size_t i = 0; i < count; ++i) device_at((&deref(access))[i].location);
}

void get_access(CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location) {
  get_pool(handle);
  device_at(deref(location));
  deref(flags) = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

}  // namespace

Notice::Pool describe(const Pool& pool) {
  return {pool.base_address, pool.threshold_bytes, pool.reserved_bytes,
          pool.used_bytes,   pool.exporter_pid,    pool.place == Place::managed};
}

Pool pool_from(Pool::Role role, const CUmemPoolProps& properties) {
  const bool managed = properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
  require(managed || properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
  const bool anywhere = managed && properties.location.type == CU_MEM_LOCATION_TYPE_NONE;
  Device* device = anywhere ? nullptr : device_at(properties.location);
  const Place pinned_place = device == nullptr ? Place::pinned : Place::device;
  return {role, managed ? Place::managed : pinned_place, device, properties};
}

CUmemoryPool add_pool(const Pool& value) {
  const auto pool = std::make_shared<Pool>(value);
  const auto handle = reinterpret_cast<CUmemoryPool>(pool.get());
  static auto& base_addresses = *new Heap{Heap::Type::device};
  pool->base_address = base_addresses.take(1);
  pools[handle] = pool;
  if (pool->role != Pool::Role::default_pool) books().pools.add(1);
  announce(*pool, Notice::Action::pool_created);
  return handle;
}

const std::shared_ptr<Pool>& get_pool(CUmemoryPool handle) {
  const auto found = pools.find(handle);
  require(found != pools.end());
  return found->second;
}

CUmemoryPool current_pool(const Device& device) { return choice_on(device.ordinal).chosen; }

void release_idle_pool_memory() {
  for (const auto& [handle, pool] : pools) trim(*pool, pool->threshold_bytes);
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuMemPoolCreate, , 11020, 2, create_pool);
SIM_EXPORT(cuMemPoolDestroy, , 11020, 1, destroy_pool);
SIM_EXPORT(cuMemPoolTrimTo, , 11020, 2, trim_to);
SIM_EXPORT(cuMemPoolGetAttribute, , 11020, 3, get_attribute);
SIM_EXPORT(cuMemPoolSetAttribute, , 11020, 3, set_attribute);
SIM_EXPORT(cuMemPoolSetAccess, , 11020, 3, set_access);
SIM_EXPORT(cuMemPoolGetAccess, , 11020, 3, get_access);
SIM_EXPORT(cuDeviceGetDefaultMemPool, , 11020, 2,
           [](auto pool, auto device) { deref(pool) = choice_on(device).default_pool; });
SIM_EXPORT(cuDeviceGetMemPool, , 11020, 2,
           [](auto pool, auto device) { deref(pool) = choice_on(device).chosen; });
SIM_EXPORT(cuDeviceSetMemPool, , 11020, 2,
           [](auto device, auto pool) { choose(choice_on(device), pool); });
SIM_EXPORT(cuMemGetDefaultMemPool, , 13000, 3, [](auto pool, auto location, auto type) {
  deref(pool) = choice_at(deref(location), type).default_pool;
});
SIM_EXPORT(cuMemGetMemPool, , 13000, 3, [](auto pool, auto location, auto type) {
  deref(pool) = choice_at(deref(location), type).chosen;
});
SIM_EXPORT(cuMemSetMemPool, , 13000, 3, [](auto location, auto type, auto pool) {
  choose(choice_at(deref(location), type), pool);
});
