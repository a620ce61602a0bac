// Each level has the name of the one above it, with a suffix.
#include "preload/allocators/nested_pools.h"

namespace gpumemtrace::preload {
namespace {

constexpr std::string_view nested_suffix = " (nested)";
constexpr int deepest_level = 16;

struct PoolNesting {
  bool has_happened = false;
};

// A smaller block at the very start of another may instead replace one that was never given back.
// It counts as nested only if the other is known to be a segment.
bool lies_in_own_block(const Access& access, const Allocator& pool, uint64_t address,
                       uint64_t size_bytes) {
  const ledger::AllocatorId id = access->accounts().find_allocator(pool.name, pool.kind);
  if (id == ledger::AllocatorId::none) return false;
  const std::vector<uint64_t> found = access->segments().blocks_touching(id, address, 1, 1);
  if (found.empty()) return false;
  const ledger::Block& outer = *access->find(space_of(id), found.front());
  const uint64_t offset_bytes = address - found.front();
  const bool is_segment = access->state().sites[outer.site].standing == ledger::Standing::carved;
  return outer.parent.is_segment() && size_bytes < outer.size_bytes &&
         offset_bytes <= outer.size_bytes - size_bytes && (offset_bytes > 0 || is_segment);
}

}  // namespace

Allocator level_for_new_block(const Access& access, Allocator pool, uint64_t address,
                              uint64_t size_bytes, std::string& storage) {
  for (int level = 0; level < deepest_level && lies_in_own_block(access, pool, address, size_bytes);
       ++level) {
    access.session.part<PoolNesting>().has_happened = true;
    pool.name = storage = std::string(pool.name).append(nested_suffix);
  }
  return pool;
}

Allocator level_of_live_block(const Access& access, Allocator pool, uint64_t address,
                              std::string& storage) {
  if (!access.session.part<PoolNesting>().has_happened) return pool;
  std::string name(pool.name);
  for (int level = 0; level < deepest_level; ++level) {
    const auto id = access->accounts().find_allocator(name += nested_suffix, pool.kind);
    if (id == ledger::AllocatorId::none) break;
    if (access->find(space_of(id), address) != nullptr) pool.name = storage = name;
  }
  return pool;
}

}  // namespace gpumemtrace::preload
