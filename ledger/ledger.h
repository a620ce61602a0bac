// The ledger: events in, numbers out. It is not thread-safe; its owner holds one lock.
#pragma once

#include <array>
#include <atomic>
#include <functional>

#include "ledger/accounts.h"
#include "ledger/block_table.h"

namespace gpumemtrace::ledger {

// Keys from different spaces may be equal and still mean different things.
enum class Space : uint8_t {
  address,
  late_address,  // Blocks that only CUPTI saw.
  registered,
  physical,
  array,
  tensor,
  custom,
  context,
  stream,
  event,
  graph_exec,
  module,
  library,
  pool,
  ipc_mapping,
};
inline constexpr size_t space_count = static_cast<size_t>(Space::ipc_mapping) + 1;

// Taken before a free is forwarded. The driver may hand the address to another thread before the
// free returns; that thread's allocation then ends the old block, and the ticket tells the free
// to leave the new one alone. A failed free thus never has anything to undo.
enum class Ticket : uint64_t { now = UINT64_MAX };

enum class Freed : uint8_t { yes, already, unknown };

// An allocation or a release that was learnt of after the fact.
struct LateEvent {
  enum class Type : uint8_t { allocation, release, reset };
  uint64_t time_ns;
  uint64_t address;
  uint64_t size_bytes;
  Origin origin;  // Its scope is worked out from the time.
  Type type;
};

// Whether a size that CUPTI reports can be that of a request: equal, or rounded up to a power of
// two.
inline bool may_round_to(uint64_t asked_bytes, uint64_t reported_bytes) {
  const uint64_t granule_bytes = std::min<uint64_t>(reported_bytes & -reported_bytes, 2 << 20);
  return reported_bytes >= asked_bytes &&
         reported_bytes - asked_bytes < std::max<uint64_t>(granule_bytes, 1);
}

struct Failure {
  Origin origin;
  std::string_view error;
  uint64_t size_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
  bool is_free = false;
  bool out_of_memory = false;
};

class Ledger {
 public:
  // A block that still has the same key is ended first.
  void allocate(Space space, uint64_t key, uint64_t size_bytes, SiteId site, Parent parent,
                uint64_t time_ns);
  void allocate(Space space, uint64_t key, uint64_t size_bytes, const Origin& origin, Parent parent,
                uint64_t time_ns) {
    allocate(space, key, size_bytes, accounts.site(origin), parent, time_ns);
  }
  Freed free(Space space, uint64_t key, uint64_t time_ns, Ticket ticket = Ticket::now);
  const Block* find(Space space, uint64_t key) const;

  // The one call that needs no lock.
  Ticket ticket() const { return Ticket{displacements_.load(std::memory_order_acquire)}; }

  // Ends what belongs to the context. Its memory stays a leak.
  void reclaim(ContextId context, uint64_t time_ns);

  // Rewinds to the first of the events and plays everything since again, with them in place.
  void merge_late(std::vector<LateEvent> events, uint64_t now_ns);

  void fail(const Failure& failure, uint64_t time_ns);

  // Notes what the device says is in use, if that is the most so far.
  void balance(int device, uint64_t used_bytes, uint64_t time_ns);

  StateStore store;
  Catalog catalog{store};
  History history;
  Regions regions{store, catalog};
  Ranges ranges{store, catalog, regions, history};
  Accounts accounts{store, catalog, regions, ranges};

  // Those that a call in progress is ending. If another thread is given the address of one of their
  // blocks before that call returns, the block was reclaimed, not freed.
  std::vector<ContextId> ending_contexts;

 private:
  class Replay;

  BlockTable& blocks(Space space) { return blocks_[static_cast<size_t>(space)]; }
  void end_block(uint64_t key, Block block, bool freed, uint64_t time_ns);

  std::array<BlockTable, space_count> blocks_;
  Map<std::array<uint64_t, 2>, uint64_t> displaced_at_;
  Map<std::array<uint64_t, 2>, uint32_t> failures_;
  alignas(64) std::atomic<uint64_t> displacements_{0};
};

}  // namespace gpumemtrace::ledger
