// The ledger's own containers, against the standard library's, at sizes that make them grow.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "books.h"
#include "ledger/context_sweep.h"

namespace gpumemtrace {
namespace {

TEST(BlockTable, AgreesWithAMapWhileItGrowsAndShrinks) {
  std::mt19937_64 random(1);
  ledger::BlockTable table;
  std::map<uint64_t, uint64_t> model;
  // Half of the keys lie at the very top, where a range's end could overflow.
  const auto any_key = [&] { return random() % 6000 - 3000; };
  for (uint64_t step = 0; step < 60'000; ++step) {
    const uint64_t key = any_key();
    if (step % 30'000 < 8000) {
      ASSERT_EQ(table.insert(key, {step}).second, model.emplace(key, step).second);
    } else {
      const auto taken = table.take(key);
      ASSERT_EQ(taken.has_value(), model.contains(key));
      ASSERT_EQ(uint64_t{taken.value_or(ledger::Block{}).size_bytes}, model[key]);
      model.erase(key);
    }
    if (step % 8 != 0) continue;
    const uint64_t first = any_key();
    const uint64_t last = first + std::min<uint64_t>(random() % 600, UINT64_MAX - first);
    const auto above = model.upper_bound(first);
    ASSERT_EQ(table.floor(first),
              above == model.begin() ? std::nullopt : std::optional(std::prev(above)->first));
    std::vector<uint64_t> keys;
    for (auto at = model.lower_bound(first); at != model.upper_bound(last); ++at)
      keys.push_back(at->first);
    ASSERT_EQ(table.between(first, last), keys);
  }
}

TEST(ContextSweep, EndsOnlyItsContextsBlocksWhileOthersComeAndGo) {
  Books books;
  const ledger::SiteId site = books.apply(event::Site{{.device = 0}});
  const ledger::ContextId ending{2};
  const auto allocate = [&](uint64_t key, uint32_t context) {
    books.apply(event::Allocation{ledger::Space::address, key, 1, site,
                                  ledger::Parent(ledger::ContextId{context})});
  };
  // The context has every third block of the middle third.
  for (uint64_t key = 0; key < 9000; ++key)
    allocate(2 * key, key / 3000 == 1 ? 1 + key % 3 : 1 + 2 * (key % 2));
  books.apply(event::ContextEnding{ending, true});
  std::mt19937_64 random(1);
  std::set<uint64_t> others;
  for (ledger::ContextSweep sweep(ending); !sweep.is_done();) {
    const auto reclaimed = sweep.step(books.ledger);
    // Another context gets addresses, among them the one that is about to be reclaimed.
    const uint64_t key = reclaimed && random() % 4 == 0 ? reclaimed->key : random() % 9000 * 2 + 1;
    if (others.insert(key).second) allocate(key, 3);
    if (reclaimed) books.apply(*reclaimed);
  }
  const ledger::SiteRow& row = books.ledger.state().sites[site];
  EXPECT_EQ(row.reclaimed_count, 1000U);
  EXPECT_EQ(row.live_count, 8000U + others.size());
}

TEST(ContextSweep, TheEventOfEarlierRecordingsEndsAllOfAContextsBlocks) {
  Books books;
  const ledger::SiteId site = books.apply(event::Site{{.device = 0}});
  for (uint32_t key = 0; key < 4000; ++key) {
    books.apply(event::Allocation{key < 3000 ? ledger::Space::address : ledger::Space::array, key,
                                  1, site, ledger::Parent(ledger::ContextId{1 + key % 2})});
  }
  books.apply(event::ContextEnd{ledger::ContextId{1}});
  EXPECT_EQ(books.ledger.state().sites[site].reclaimed_count, 2000U);
  EXPECT_EQ(books.ledger.state().sites[site].live_count, 2000U);
}

// Each round leaves more dead tensors behind from the peak before than one event looks at.
TEST(Tensors, RowsOfAnOutdatedPeakAreUsedAgain) {
  Books books;
  constexpr uint64_t count = 3000;
  constexpr uint64_t segment = 1 << 30;
  const ledger::Origin tensors = books.pool("pytorch", ledger::Kind::tensor);
  books.allocate(segment, count * 512, {.device = 0});
  for (uint64_t size_bytes = 16; size_bytes <= 512; size_bytes *= 2) {
    for (uint64_t at = 0; at < count; ++at) books.allocate(segment + at * 512, size_bytes, tensors);
    for (uint64_t at = 0; at < count; ++at)
      books.apply(event::Free{space_of(tensors.allocator), segment + at * 617 % count * 512});
  }
  const ledger::StateStore& state = books.ledger.state();
  EXPECT_LT(state.pieces.size(), 2 * count);
  uint64_t at_peak_bytes = 0;
  for (const ledger::PieceRow& piece : state.pieces.rows()) {
    if (piece.type != ledger::PieceRow::Type::tensor) continue;
    EXPECT_NE(piece.died_tick, 0U);
    if (state.tensors[1U].peak.has(piece)) at_peak_bytes += piece.size_bytes;
  }
  EXPECT_EQ(at_peak_bytes, count * 512);
}

}  // namespace
}  // namespace gpumemtrace
