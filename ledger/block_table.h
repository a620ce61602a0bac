// Live blocks by key, in under 64 bytes each.
#pragma once

#include <array>
#include <utility>

#include "base/hash.h"
#include "ledger/state/kinds.h"

namespace gpumemtrace::ledger {

// What a block belongs to: a context, whose end reclaims it, a pool, or neither.
class Parent {
 public:
  Parent() = default;
  explicit Parent(ContextId context) : value_(index(context)) {}
  explicit Parent(PoolId pool) : value_(index(pool) | pool_bit) {}

  ContextId context() const { return ContextId{value_ & pool_bit ? 0 : value_}; }
  PoolId pool() const { return PoolId{value_ & pool_bit ? value_ & ~pool_bit : 0}; }

 private:
  static constexpr uint32_t pool_bit = 1U << 31;
  uint32_t value_ = 0;
};

// Aligned to four bytes, which saves an eighth of each bucket of the map.
#pragma pack(push, 4)
struct Block {
  uint64_t size_bytes;
  SiteId site;
  Parent parent;
};
struct BlockKey {
  uint64_t value;
  bool operator==(const BlockKey& other) const { return value == other.value; }
};
#pragma pack(pop)

// In many small maps, so that growing never holds two copies of all blocks, nor stalls the host.
class BlockTable {
 public:
  BlockTable() {
    for (Shard& shard : shards_) shard.max_load_factor(0.95F);
  }

  // Returns the key's block, and whether it is the one just given.
  std::pair<Block*, bool> insert(uint64_t key, const Block& block) {
    const uint64_t hash = hash_of(key);
    const auto [at, is_new] = shards_[hash >> shard_shift].try_emplace({key}, block);
    return {&at.value(), is_new};
  }

  const Block* find(uint64_t key) const {
    const uint64_t hash = hash_of(key);
    const Shard& shard = shards_[hash >> shard_shift];
    const auto at = shard.find({key}, hash);
    return at == shard.end() ? nullptr : &at->second;
  }

  // By key, since erasing by iterator searches the whole map for the next block.
  void erase(uint64_t key) {
    const uint64_t hash = hash_of(key);
    shards_[hash >> shard_shift].erase(BlockKey{key}, hash);
  }

  // Erases the blocks for which ends(key, block) is true.
  void erase_if(auto&& ends) {
    for (Shard& shard : shards_) {
      for (auto at = shard.begin(); at != shard.end();) {
        at = ends(uint64_t{at->first.value}, at->second) ? shard.erase(at) : std::next(at);
      }
    }
  }

 private:
  static constexpr unsigned shard_shift = 60;
  static uint64_t hash_of(uint64_t key) { return MixingHash()(key); }
  struct KeyHash {
    size_t operator()(BlockKey key) const { return hash_of(key.value); }
  };
  using Shard = tsl::robin_map<BlockKey, Block, KeyHash>;

  std::array<Shard, 1U << (64 - shard_shift)> shards_;
};

}  // namespace gpumemtrace::ledger
