// Finds the row of a live piece by its address, and keeps lists of the rows that are not live. The
// rows hold the addresses, so the index needs only a few bytes for each, and more of it stays in
// the processor's cache than of a map. No operation takes longer with many pieces than with few.
#pragma once

#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/prefetch.h"
#include "ledger/state/store.h"

namespace gpumemtrace::ledger {

// An array of row numbers that grows without being copied. Row 0 stands for none.
class RowArray {
 public:
  RowArray() { reach(0); }

  uint32_t& operator[](size_t at) const { return (*chunks_[at / chunk_size])[at % chunk_size]; }
  // Makes sure that this place exists.
  void reach(size_t at) {
    while (at >= chunks_.size() * chunk_size) chunks_.push_back(std::make_unique<Chunk>());
  }

 private:
  static constexpr size_t chunk_size = 2048;
  using Chunk = std::array<uint32_t, chunk_size>;
  std::vector<std::unique_ptr<Chunk>> chunks_;
};

// A row is in one list or one chain of an index at a time, so they all share one array, `next`.
class RowList {
 public:
  bool empty() const { return first_ == 0; }
  void push(const RowArray& next, uint32_t row) {
    if (empty()) last_ = row;
    next[row] = std::exchange(first_, row);
  }
  uint32_t pop(const RowArray& next) { return std::exchange(first_, next[first_]); }
  void take_all(const RowArray& next, RowList& other) {
    if (other.empty()) return;
    if (empty()) last_ = other.last_;
    next[other.last_] = std::exchange(first_, std::exchange(other.first_, 0));
  }

 private:
  uint32_t first_ = 0;
  uint32_t last_ = 0;
};

// A hash table of chains. It grows by splitting one chain at a time (linear hashing).
class PieceIndex {
 public:
  PieceIndex(const Table<PieceRow>& rows, const RowArray& next) : rows_(rows), next_(next) {}

  void add(uint32_t row) {
    if (2 * ++count_ > chains_) [[unlikely]]
      grow();
    link(row);
  }

  uint32_t find(uint64_t address) const { return link_to(address); }

  // Returns the row that it has taken out.
  uint32_t remove(uint64_t address) {
    uint32_t& link = link_to(address);
    if (link == 0) return 0;
    --count_;
    return std::exchange(link, next_[link]);
  }

  // A look-up reads the head of a chain and then a row. These start each fetch early.
  void prefetch_head(uint64_t address) const { fetch_early(&head(address)); }
  void prefetch_row(uint64_t address) const {
    const uint32_t row = head(address);
    fetch_early(&rows_[row].address);
    fetch_early(&rows_[row].type);
    fetch_early(&next_[row]);
  }

 private:
  uint32_t& head(uint64_t address) const {
    const size_t chain = MixingHash()(address) & (2 * half_ - 1);
    return heads_[chain < chains_ ? chain : chain - half_];
  }

  void link(uint32_t row) { next_[row] = std::exchange(head(rows_[row].address), row); }

  uint32_t& link_to(uint64_t address) const {
    uint32_t* link = &head(address);
    while (*link != 0 && rows_[*link].address != address) link = &next_[*link];
    return *link;
  }

  [[gnu::noinline]] void grow() {
    while (2 * count_ > chains_) {
      heads_.reach(chains_);
      uint32_t row = std::exchange(heads_[chains_ - half_], 0);
      half_ = std::bit_floor(++chains_);
      while (row != 0) link(std::exchange(row, next_[row]));
    }
  }

  const Table<PieceRow>& rows_;
  const RowArray& next_;
  RowArray heads_;
  size_t chains_ = 16;
  size_t half_ = 16;  // The highest power of two that is not above `chains_`.
  size_t count_ = 0;
};

}  // namespace gpumemtrace::ledger
