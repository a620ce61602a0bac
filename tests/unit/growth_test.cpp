// Measures the growth check on generated workloads, and prints the table in docs/growth.md.
#include <gtest/gtest.h>

#include <cstdio>
#include <deque>
#include <random>

#include "ledger/ledger.h"
#include "report/from_state/build.h"

namespace gpumemtrace {
namespace {

constexpr uint64_t sites_per_run = 200;
constexpr uint64_t call_ns = 100'000'000;

// One line of a generated program, with the blocks that it holds, oldest first.
struct Site {
  ledger::Ledger& ledger;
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
    ledger.allocate(ledger::Space::address, key, bytes, origin, {}, call * call_ns);
    return key;
  }
  void hold(uint64_t bytes) { held.push_back(leak(bytes)); }
  void keep_at_most(uint64_t count) {
    for (; held.size() > count; held.pop_front()) {
      ledger.free(ledger::Space::address, held.front(), call * call_ns);
    }
  }
  void cycle(uint64_t bytes, uint64_t count) { hold(bytes), keep_at_most(count); }
  uint64_t any_size() { return between(1, 2 * size_bytes); }
};

struct Workload {
  const char* name;
  // Bounds on the percentage of sites that are flagged, in runs of 100 calls or more.
  uint64_t least_percent;
  uint64_t most_percent;
  void (*call)(Site&);
};

const auto workloads = std::to_array<Workload>({
    {"Growth: a block every call", 100, 100, [](Site& s) { s.hold(s.size_bytes); }},
    {"Growth: random sizes", 95, 100, [](Site& s) { s.hold(s.any_size()); }},
    {"Growth: every 2nd to 10th call", 95, 100,
     [](Site& s) {
       if (s.call % s.fixed(2, 10) == 0) s.hold(s.size_bytes);
     }},
    {"Growth: one call in 5, at random", 70, 100,
     [](Site& s) {
       if (s.between(1, 5) == 1) s.hold(s.size_bytes);
     }},
    {"Growth: starts half-way", 95, 100,
     [](Site& s) { s.cycle(s.size_bytes, s.call > s.calls / 2 ? s.calls : 0); }},
    {"Growth: under a sawtooth", 90, 100,
     [](Site& s) {
       s.leak(s.size_bytes / 2);
       s.cycle(s.size_bytes, s.call % s.fixed(2, 10) == 0 ? 0 : s.calls);
     }},
    {"Growth: under noise 10 times its size", 80, 100,
     [](Site& s) { s.leak(s.size_bytes / 10), s.cycle(s.any_size(), 1); }},
    {"None: freed within the call", 0, 0, [](Site& s) { s.cycle(s.any_size(), 0); }},
    {"None: warm-up", 0, 0,
     [](Site& s) {
       if (s.call <= s.fixed(1, s.calls / 4)) s.hold(s.any_size());
     }},
    {"None: sawtooth", 0, 0,
     [](Site& s) { s.cycle(s.size_bytes, s.call % s.fixed(2, s.calls / 2) == 0 ? 0 : s.calls); }},
    {"None: cache that is full by 70% of the run", 0, 0,
     [](Site& s) { s.cycle(s.size_bytes, s.fixed(1, s.calls * 7 / 10)); }},
    {"None: the same with random sizes", 0, 5,
     [](Site& s) { s.cycle(s.any_size(), s.fixed(1, s.calls * 7 / 10)); }},
    {"None: cache of random keys, 5 calls per key", 0, 15,
     [](Site& s) {
       if (s.between(1, s.calls / 5) > s.held.size()) s.hold(s.size_bytes);
     }},
    {"None: queue of random length", 0, 5,
     [](Site& s) {
       s.hold(s.size_bytes), s.hold(s.size_bytes);
       s.keep_at_most(
           std::min<uint64_t>(20, s.held.size() - std::min(s.held.size(), s.between(0, 4))));
     }},
});

report::Report run(const Workload& workload, uint64_t calls, bool in_ranges) {
  ledger::Ledger ledger;
  ledger.store.summary().stack_depth = 1;
  std::vector<Site> sites;
  for (uint32_t id = 1; id <= sites_per_run; ++id) {
    const ledger::FrameRow frame = ledger.catalog.text_frame("step", "loop.py", id);
    sites.push_back({ledger, {.device = 0, .stack = ledger.catalog.stack({&frame, 1})}, id, calls});
  }
  ledger::ThreadRanges thread;
  for (uint64_t call = 1; call <= calls; ++call) {
    if (in_ranges) ledger.ranges.push(thread, {}, "step", call * call_ns);
    for (Site& site : sites) {
      site.call = call;
      site.origin.scope = ledger.ranges.scope(&thread);
      workload.call(site);
    }
    if (in_ranges) ledger.ranges.pop(thread, {}, call * call_ns);
  }
  ledger.store.summary().latest_ns = calls * call_ns;
  return report::build_report(ledger.store.image());
}

TEST(Growth, ErrorRatesOnGeneratedWorkloads) {
  for (const Workload& workload : workloads) {
    std::string row = std::string("| ") + workload.name;
    for (const bool in_ranges : {true, false}) {
      for (const uint64_t calls : {20, 100, 1000}) {
        const uint64_t percent =
            run(workload, calls, in_ranges).growth.size() * 100 / sites_per_run;
        row += " | " + std::to_string(percent);
        if (calls < 100 || !in_ranges) continue;
        EXPECT_GE(percent, workload.least_percent) << workload.name << ", calls: " << calls;
        EXPECT_LE(percent, workload.most_percent) << workload.name << ", calls: " << calls;
      }
    }
    std::puts((row + " |").c_str());
  }
}

}  // namespace
}  // namespace gpumemtrace
