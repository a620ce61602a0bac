// Fills the table of inner leaks. No work is done per block until a segment or the process ends.
#include "ledger/inner_leaks.h"

namespace gpumemtrace::ledger {
namespace {

// Kokkos puts a header of 128 bytes before each View, and a pool beneath it rounds the sum up.
constexpr uint64_t most_header_bytes = 512;

}  // namespace

void InnerLeaks::add(AllocatorId allocator, uint64_t address, const Block& block,
                     const Block* holder) {
  const Kind kind = store_.sites[block.site].kind;
  const std::array<uint64_t, 2> key{index(space_of(allocator)), address};
  if (!is_owed(kind) || !block.parent.is_segment() || entries_.contains(key)) return;
  if (holder == nullptr) holder = segments_.holder_that_can_leak(allocator, address);
  if (holder == nullptr) return;
  uint32_t& id = rows_[pack(holder->site, block.site)];
  if (id == 0 && !store_.inner_leaks.has_room()) return;
  if (id == 0) id = store_.inner_leaks.append({.holder = holder->site, .block = block.site});

  InnerLeakRow part{.block_bytes = block.size_bytes};
  if (kind == Kind::view && holder->size_bytes - block.size_bytes <= most_header_bytes) {
    part.header_bytes = holder->size_bytes - block.size_bytes;
    part.filled_count = 1;
  } else {
    part.filled_count = holder->size_bytes == block.size_bytes ? 1 : 0;
  }
  InnerLeakRow& row = store_.inner_leaks[id];
  row.block_bytes += part.block_bytes;
  row.header_bytes += part.header_bytes;
  row.filled_count += part.filled_count;
  entries_[key] = {id, part};
}

void InnerLeaks::reclaim(Space space, uint64_t address, uint64_t size_bytes) {
  for (const auto& [inner_space, key] : segments_.blocks_inside(space, address, size_bytes)) {
    const Block& block = *blocks_[index(inner_space)].find(key);
    if (store_.sites[block.site].standing == Standing::carved)
      reclaim(inner_space, key, block.size_bytes);
    add(allocator_of(inner_space), key, block);
  }
}

void InnerLeaks::release(Space space, uint64_t address, uint64_t size_bytes) {
  for (const auto& [inner_space, key] : segments_.blocks_inside(space, address, size_bytes)) {
    const Block& block = *blocks_[index(inner_space)].find(key);
    const SiteRow& site = store_.sites[block.site];
    if (!is_owed(site.kind)) continue;
    if (site.standing == Standing::carved) reclaim(inner_space, key, block.size_bytes);
    if (const Block* outer = segments_.holder_that_can_leak(allocator_of(space), address))
      add(allocator_of(inner_space), key, block, outer);
  }
}

void InnerLeaks::end(Space space, uint64_t address, bool freed) {
  if (entries_.empty()) return;
  const auto entry = entries_.find({index(space), address});
  if (entry == entries_.end()) return;
  if (freed) {
    InnerLeakRow& row = store_.inner_leaks[entry->second.row];
    row.block_bytes -= entry->second.part.block_bytes;
    row.header_bytes -= entry->second.part.header_bytes;
    row.filled_count -= entry->second.part.filled_count;
  }
  entries_.erase(entry);
}

void InnerLeaks::exit() {
  for (uint32_t id = 1; id < store_.allocators.size(); ++id) {
    if (!is_owed(store_.allocators[id].kind)) continue;
    const auto allocator = static_cast<AllocatorId>(id);
    BlockTable& table = blocks_[index(space_of(allocator))];
    for (const uint64_t address : table.between()) add(allocator, address, *table.find(address));
  }
}

}  // namespace gpumemtrace::ledger
