// The live blocks.
#include "ledger/ledger.h"

#include <algorithm>

namespace gpumemtrace::ledger {
namespace {

// Far more than the frees that can be in flight at once.
constexpr size_t most_displacements = 1 << 16;

}  // namespace

void Ledger::allocate(Space space, uint64_t key, uint64_t size_bytes, SiteId site, Parent parent,
                      uint64_t time_ns) {
  const Block block{size_bytes, site, parent};
  const auto [slot, is_new] = blocks(space).insert(key, block);
  if (!is_new) {
    const Block old = std::exchange(*slot, block);
    const bool freed = std::ranges::count(ending_contexts, old.parent.context()) == 0;
    end_block(key, old, freed, time_ns);
    if (displaced_at_.size() >= most_displacements) displaced_at_.clear();
    // Pairs with the load in ticket().
    displaced_at_[{key, index(space)}] = displacements_.fetch_add(1, std::memory_order_release) + 1;
  }
  if (const PoolId pool = parent.pool(); pool != PoolId::none) {
    const PoolRow& row = store.pools[pool];
    accounts.set_pool(pool, row.used_bytes + size_bytes, row.reserved_bytes);
  }
  accounts.count_allocation(block.site, size_bytes, time_ns);
  accounts.rise(block.site, size_bytes, time_ns);
  accounts.raise_reserved(store.sites[block.site].account);
  if (history.enabled()) {
    history.add({time_ns, key, size_bytes, index(block.site), {}, PastEvent::Type::rise});
  }
}

void Ledger::end_block(uint64_t key, Block block, bool freed, uint64_t time_ns) {
  accounts.count_end(block.site, block.size_bytes, freed);
  accounts.fall(block.site, block.size_bytes, time_ns);
  if (const PoolId pool = block.parent.pool(); pool != PoolId::none) {
    const PoolRow& row = store.pools[pool];
    accounts.set_pool(pool, row.used_bytes - block.size_bytes, row.reserved_bytes);
  }
  if (history.enabled()) {
    history.add({time_ns, key, block.size_bytes, index(block.site), {}, PastEvent::Type::fall});
  }
}

Freed Ledger::free(Space space, uint64_t key, uint64_t time_ns, Ticket taken) {
  if (taken < ticket() && Ticket{value_or_blank(displaced_at_, {key, index(space)})} > taken) {
    return Freed::already;
  }
  const Block* found = blocks(space).find(key);
  if (found == nullptr) return Freed::unknown;
  end_block(key, *found, true, time_ns);
  blocks(space).erase(key);
  return Freed::yes;
}

const Block* Ledger::find(Space space, uint64_t key) const {
  return blocks_[static_cast<size_t>(space)].find(key);
}

void Ledger::reclaim(ContextId context, uint64_t time_ns) {
  if (context == ContextId::none) return;
  for (BlockTable& table : blocks_) {
    table.erase_if([&](uint64_t key, const Block& block) {
      if (block.parent.context() != context) return false;
      end_block(key, block, false, time_ns);
      return true;
    });
  }
}

void Ledger::balance(int ordinal, uint64_t used_bytes, uint64_t time_ns) {
  DeviceRow& device = accounts.device(ordinal);
  if (used_bytes < device.balance_used_bytes) return;
  const AccountRow& account = accounts.find(Kind::device, ordinal);
  device.balance_ns = time_ns;
  device.balance_used_bytes = used_bytes;
  device.balance_tracked_bytes =
      account.live_bytes + accounts.find(Kind::ballast, ordinal).live_bytes;
  device.balance_idle_bytes = account.idle_bytes;
  device.balance_context_bytes = device.context_bytes;
}

}  // namespace gpumemtrace::ledger
