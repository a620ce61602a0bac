// Measures the growth check on generated workloads, and prints the table in docs/growth.md.
#include <gtest/gtest.h>

#include <cstdio>
#include <deque>
#include <random>

#include "books.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t sites_per_run = 200;
constexpr uint64_t call_ns = 100'000'000;

// One line of a generated program, with the blocks that it holds, oldest first.
struct Site {
  Books& books;
  ledger::Origin origin;
  uint64_t id;
  uint64_t calls;
  std::mt19937_64 random{id * 7919 + calls};
  uint64_t size_bytes = between(1000, 1'000'000);
  uint64_t trait = random();  // Fixed for the run, for a workload to take its parameter from.
  uint64_t call = 0;
  uint64_t blocks = 0;
  std::deque<uint64_t> held;

  uint64_t between(uint64_t low, uint64_t high) { return low + random() % (high - low + 1); }
  uint64_t fixed(uint64_t low, uint64_t high) const { return low + trait % (high - low + 1); }

  uint64_t leak(uint64_t bytes) {
    const uint64_t key = id << 32 | ++blocks;
    books.allocate(key, bytes, origin);
    return key;
  }
  void hold(uint64_t bytes) { held.push_back(leak(bytes)); }
  void keep_at_most(uint64_t count) {
    for (; held.size() > count; held.pop_front()) {
      books.free(held.front());
    }
  }
  void cycle(uint64_t bytes, uint64_t count) { hold(bytes), keep_at_most(count); }
  uint64_t any_size() { return between(1, 2 * size_bytes); }
};

struct Workload {
  const char* name;
  // The percentage of sites that are flagged in runs of 20, 100 and 1,000 calls, in ranges and then
  // outside them. The workloads are seeded, so these are exact, and docs/growth.md shows them.
  std::array<uint64_t, 6> percents;
  void (*call)(Site&);
};

const auto workloads = std::to_array<Workload>({
    {"Growth: a block every call",
     {100, 100, 100, 100, 100, 100},
     [](Site& s) { s.hold(s.size_bytes); }},
    {"Growth: random sizes", {99, 100, 100, 99, 100, 100}, [](Site& s) { s.hold(s.any_size()); }},
    {"Growth: every 2nd to 10th call",
     {30, 100, 100, 30, 100, 100},
     [](Site& s) {
       if (s.call % s.fixed(2, 10) == 0) s.hold(s.size_bytes);
     }},
    {"Growth: one call in 5, at random",
     {31, 93, 100, 32, 99, 100},
     [](Site& s) {
       if (s.between(1, 5) == 1) s.hold(s.size_bytes);
     }},
    {"Growth: starts half-way",
     {100, 100, 100, 100, 100, 100},
     [](Site& s) { s.cycle(s.size_bytes, s.call > s.calls / 2 ? s.calls : 0); }},
    {"Growth: under a sawtooth",
     {22, 100, 100, 22, 100, 100},
     [](Site& s) {
       s.leak(s.size_bytes / 2);
       s.cycle(s.size_bytes, s.call % s.fixed(2, 10) == 0 ? 0 : s.calls);
     }},
    {"Growth: under noise 10 times its size",
     {2, 100, 100, 2, 100, 100},
     [](Site& s) { s.leak(s.size_bytes / 10), s.cycle(s.any_size(), 1); }},
    {"None: freed within the call", {0, 0, 0, 0, 0, 0}, [](Site& s) { s.cycle(s.any_size(), 0); }},
    {"None: warm-up",
     {0, 0, 0, 0, 0, 0},
     [](Site& s) {
       if (s.call <= s.fixed(1, s.calls / 4)) s.hold(s.any_size());
     }},
    {"None: sawtooth",
     {0, 0, 0, 0, 0, 0},
     [](Site& s) { s.cycle(s.size_bytes, s.call % s.fixed(2, s.calls / 2) == 0 ? 0 : s.calls); }},
    {"None: cache that is full by 70% of the run",
     {0, 0, 0, 0, 0, 0},
     [](Site& s) { s.cycle(s.size_bytes, s.fixed(1, s.calls * 7 / 10)); }},
    {"None: the same with random sizes",
     {5, 2, 0, 5, 2, 0},
     [](Site& s) { s.cycle(s.any_size(), s.fixed(1, s.calls * 7 / 10)); }},
    {"None: cache of random keys, 5 calls per key",
     {0, 10, 2, 0, 31, 97},
     [](Site& s) {
       if (s.between(1, s.calls / 5) > s.held.size()) s.hold(s.size_bytes);
     }},
    {"None: queue of random length",
     {10, 3, 0, 9, 3, 0},
     [](Site& s) {
       s.hold(s.size_bytes), s.hold(s.size_bytes);
       s.keep_at_most(
           std::min<uint64_t>(20, s.held.size() - std::min(s.held.size(), s.between(0, 4))));
     }},
});

report::Report run(const Workload& workload, uint64_t calls, bool in_ranges) {
  Books books;
  books.apply(event::ProcessStart{.stack_depth = 1});
  std::vector<Site> sites;
  for (uint32_t id = 1; id <= sites_per_run; ++id) {
    const ledger::FrameRow frame = books.apply(event::TextFrame{"step", "loop.py", id});
    sites.push_back({books, {.device = 0, .stack = books.apply(event::Stack{{frame}})}, id, calls});
  }
  const ledger::ThreadId thread = books.apply(event::ThreadStart{});
  for (uint64_t call = 1; call <= calls; ++call) {
    books.now_ns = call * call_ns;
    if (in_ranges) books.apply(event::Push{thread, {}, "step"});
    for (Site& site : sites) {
      site.call = call;
      site.origin.scope = books.apply(event::Scope{thread});
      workload.call(site);
    }
    if (in_ranges) books.apply(event::Pop{thread});
  }
  books.apply(event::ProcessExit{});
  return books.report();
}

TEST(Growth, ErrorRatesOnGeneratedWorkloads) {
  for (const Workload& workload : workloads) {
    std::string row = std::string("| ") + workload.name;
    const auto* expected = workload.percents.begin();
    for (const bool in_ranges : {true, false}) {
      for (const uint64_t calls : {20, 100, 1000}) {
        const uint64_t percent =
            run(workload, calls, in_ranges).growth.size() * 100 / sites_per_run;
        row += " | " + std::to_string(percent);
        EXPECT_EQ(percent, *expected++) << workload.name << ", calls: " << calls;
      }
    }
    std::puts((row + " |").c_str());
  }
}

}  // namespace
}  // namespace gpumemtrace
