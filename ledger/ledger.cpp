// The live blocks.
#include "ledger/ledger.h"

#include <algorithm>

namespace gpumemtrace::ledger {
namespace {

// Far more than the frees that can be in flight at once.
constexpr size_t most_displacements = 1 << 16;

}  // namespace

Ledger::Ledger() {
  for (Blocks& map : blocks_) map.max_load_factor(0.8F);
}

bool Ledger::allocate(Space space, uint64_t key, uint64_t size_bytes, const Origin& origin,
                      Parent parent, uint64_t time_ns) {
  const Block block{size_bytes, accounts.site(origin), parent};
  const auto [slot, is_new] = blocks(space).try_emplace({key}, block);
  if (!is_new) {
    const Block old = std::exchange(slot.value(), block);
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
  return !is_new;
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
  const auto found = blocks(space).find({key});
  if (found == blocks(space).end()) return Freed::unknown;
  end_block(key, found->second, true, time_ns);
  // Erasing by iterator would search the whole table for the next block.
  blocks(space).erase(BlockKey{key});
  return Freed::yes;
}

const Block* Ledger::find(Space space, uint64_t key) const {
  const Blocks& map = blocks_[static_cast<size_t>(space)];
  const auto found = map.find({key});
  return found == map.end() ? nullptr : &found->second;
}

void Ledger::reclaim(ContextId context, uint64_t time_ns) {
  if (context == ContextId::none) return;
  for (Blocks& map : blocks_) {
    for (auto at = map.begin(); at != map.end();) {
      if (at->second.parent.context() != context) {
        ++at;
        continue;
      }
      end_block(at->first.value, at->second, false, time_ns);
      at = map.erase(at);
    }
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
