// The bytes in use, in the cases that the random programs of the ledger's test are too short for.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "books.h"

namespace gpumemtrace {
namespace {

class InUseTest : public testing::Test {
 protected:
  static constexpr uint64_t arena = 0x1000'0000;

  // More changes than the queue holds, none of which has more than 10 bytes live.
  void churn() {
    for (size_t round = 0; round < ledger::limits::pending_changes; ++round) {
      ++books.now_ns;
      books.allocate(0x100, 10, {.device = 0});
      books.free(0x100);
    }
  }

  report::Device device() { return books.report().devices.at(0); }
  bool is_exact() { return device().in_use.value_or(report::InUse{{.exact = false}}).peak.exact; }

  std::pair<uint64_t, uint64_t> bounds() {
    const auto found = device().in_use.value_or(report::InUse()).peak_bounds;
    return found ? std::pair(found->least_bytes, found->most_bytes)
                 : std::pair<uint64_t, uint64_t>();
  }

  Books books;
};

TEST_F(InUseTest, ALongRunOfAnAllocatorStaysExact) {
  const ledger::Origin pool = books.pool("pool");
  churn();
  books.allocate(arena, 1000, {.device = 0});
  books.allocate(arena + 8, 30, pool);
  churn();
  EXPECT_EQ(device().peak_in_use_bytes, 40U);
  EXPECT_EQ(device().in_use_bytes, 30U);
  EXPECT_TRUE(is_exact());
  EXPECT_TRUE(books.report().warnings.empty());
}

TEST_F(InUseTest, AFirstAllocatorLateInARunInheritsThePast) {
  const ledger::ThreadId thread = books.apply(event::ThreadStart{});
  books.apply(event::Push{thread, {}, "load"});
  const ledger::Origin in_load{.device = 0, .scope = books.apply(event::Scope{thread})};
  books.allocate(0x200, 500, in_load);
  books.allocate(0x900, 7, in_load);
  books.free(0x200);
  books.apply(event::Pop{thread});
  churn();
  const ledger::Origin pool = books.pool("pool");
  books.allocate(arena, 1000, {.device = 0});
  books.allocate(arena, 30, pool);
  const report::Report report = books.report();
  const report::InUse in_use = device().in_use.value_or(report::InUse());
  EXPECT_EQ(device().peak_in_use_bytes, 507U);
  EXPECT_EQ(device().in_use_bytes, 37U);
  EXPECT_EQ(in_use.peak.holders.at(0).bytes, 507U);
  EXPECT_EQ(std::ranges::max(in_use.timeline.owners.at(0).bytes), 507U);
  EXPECT_EQ(report.regions.at(0).devices.at(0).peak_in_use_bytes, 507U);
  EXPECT_EQ(report.regions.at(0).devices.at(0).in_use_bytes, 7U);
  EXPECT_TRUE(is_exact());
}

TEST_F(InUseTest, ASegmentThatIsCarvedTooLateLeavesThePeakWithNarrowBounds) {
  books.allocate(arena, 1000, {.device = 0, .name = books.apply(event::Text{"arena"})});
  churn();
  books.allocate(arena, 30, books.pool("pool"));
  EXPECT_EQ(device().peak_in_use_bytes, 30U);
  EXPECT_EQ(device().in_use_bytes, 30U);
  EXPECT_FALSE(is_exact());
  EXPECT_EQ(bounds(), std::pair(uint64_t{30}, uint64_t{40}));
}

TEST_F(InUseTest, BlocksAreInUseAgainWhenNewMemoryIsMappedUnderThem) {
  const ledger::Origin tensors = books.pool("cache", ledger::Kind::tensor);
  const auto site = books.apply(event::Site{{.kind = ledger::Kind::virtual_memory, .device = 0}});
  const auto map = [&](uint64_t key, uint64_t address) {
    books.apply(event::Allocation{ledger::Space::physical, key, 1000, site});
    books.apply(event::Mapping{.address = address, .size_bytes = 1000, .key = key});
  };
  const auto unmap = [&](uint64_t key, uint64_t address) {
    books.apply(event::Unmapping{address});
    books.apply(event::Free{ledger::Space::physical, key});
  };
  map(1, arena), map(2, arena + 1000);
  books.allocate(arena, 1200, tensors);
  books.allocate(arena, 700, books.pool("inner"));
  books.allocate(arena + 1200, 30, tensors);
  EXPECT_EQ(device().in_use_bytes, 730U);
  unmap(1, arena), unmap(2, arena + 1000);
  EXPECT_EQ(device().in_use_bytes, 0U);
  map(3, arena), map(4, arena + 1000);
  EXPECT_EQ(device().in_use_bytes, 730U);
  unmap(4, arena + 1000), map(5, arena + 1000);
  EXPECT_EQ(device().in_use_bytes, 730U);
  EXPECT_EQ(device().peak_in_use_bytes, 730U);
}

TEST_F(InUseTest, AnAllocatorMayComeBetweenAnEmptySegmentAndItsPool) {
  const ledger::Origin inner = books.pool("inner");
  books.allocate(arena, 1000, {.device = 0});
  books.allocate(arena, 30, inner);
  books.apply(event::Free{space_of(inner.allocator), arena});
  books.allocate(arena, 500, books.pool("outer"));
  books.allocate(arena + 8, 40, inner);
  EXPECT_EQ(device().in_use_bytes, 40U);
}

TEST_F(InUseTest, APoolThatKeepsTakingBuffersGrowsThoughItsBlocksDoNot) {
  for (const bool keeps_blocks : {false, true}) {
    Books own;
    const ledger::ThreadId thread = own.apply(event::ThreadStart{});
    ledger::Origin pool = own.pool("pool");
    for (uint64_t step = 1; step <= 40; ++step) {
      own.apply(event::Push{thread, {}, "step"});
      pool.scope = own.apply(event::Scope{thread});
      own.allocate(step * arena, 1000, {.device = 0, .scope = pool.scope});
      own.allocate(step * arena, 30, pool);
      if (!keeps_blocks) own.apply(event::Free{space_of(pool.allocator), step * arena});
      own.apply(event::Pop{thread});
    }
    const std::vector<report::Growth> growth = own.report().growth;
    ASSERT_EQ(growth.size(), keeps_blocks ? 2U : 1U);
    EXPECT_EQ(growth[0].bytes_per_call, keeps_blocks ? 970U : 1000U);
  }
}

TEST_F(InUseTest, AReaderCanTellThatTheFirstAllocatorRewroteTheFigures) {
  books.allocate(arena, 1000, {.device = 0});
  const uint64_t& sequence = books.ledger.state().summary().sequence;
  const uint64_t before = sequence;
  books.pool("first");
  EXPECT_EQ(sequence, before + 2);
  books.pool("first");
  EXPECT_EQ(sequence, before + 2);
}

TEST_F(InUseTest, ABlockInNoKnownMemoryWidensEveryRangeThatItIsIn) {
  const ledger::ThreadId thread = books.apply(event::ThreadStart{});
  books.allocate(arena, 1000, {.device = 0});
  books.apply(event::Push{thread, {}, "step"});
  books.apply(event::Push{thread, books.apply(event::Text{"library"}), "solve"});
  ledger::Origin offsets = books.pool("pool");
  offsets.scope = books.apply(event::Scope{thread});
  books.allocate(0, 30, offsets);
  const report::Report report = books.report();
  ASSERT_EQ(report.regions.size(), 2U);
  for (const report::Region& region : report.regions)
    EXPECT_EQ(region.devices.at(0).peak_bounds.value_or(report::PeakBounds()).most_bytes, 30U);
}

TEST_F(InUseTest, TwoPoolsMayShareASegment) {
  books.allocate(arena, 1000, {.device = 0});
  books.allocate(arena, 30, books.pool("left"));
  books.allocate(arena + 500, 40, books.pool("right"));
  EXPECT_EQ(device().peak_in_use_bytes, 70U);
  EXPECT_TRUE(is_exact());
  EXPECT_FALSE(device().allocators.at(1).parent);
  books.free(arena);
  EXPECT_EQ(device().in_use_bytes, 0U);
  EXPECT_EQ(device().allocators.at(1).reserved_bytes, 0U);
}

TEST_F(InUseTest, BlocksThatOverlapAreNotPassedOverInSilence) {
  books.allocate(arena, 1000, {.device = 0});
  books.allocate(arena + 100, 900, books.pool("inner"));
  books.allocate(arena, 1000, books.pool("outer"));
  EXPECT_NE(books.report().warnings.at(0).find("overlap"), std::string::npos);
  EXPECT_EQ(bounds(), std::pair(uint64_t{900}, uint64_t{1900}));
}

}  // namespace
}  // namespace gpumemtrace
