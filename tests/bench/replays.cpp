// Times the reading and replaying of a cache's events, and prints the processor's nanoseconds per
// event. The requests are random, with 10,000 blocks live. usage: replays SETTINGS
#include <cstdio>
#include <ctime>
#include <random>

#include "report/replay/replay.h"

int main(int argc, char** argv) {
  using namespace gpumemtrace;
  using enum ledger::event::CacheAction::Type;
  constexpr size_t live_blocks = 10'000;
  constexpr size_t requests = 1'000'000;
  if (argc != 2) return 2;
  std::minstd_rand random(1);
  size_t events = 0;

  const std::clock_t start = std::clock();
  report::CacheTrace trace;
  trace.add(ledger::event::CacheTraceStart{"", 216});
  for (size_t request = 0; request < requests; ++request) {
    const uint64_t address = random() % live_blocks * 512;
    const uint64_t scale = uint64_t{512} << random() % 18;
    for (const auto type : {free_requested, free_completed, allocation}) {
      trace.add(ledger::event::CacheAction{"", type, 0, address, scale + random() % scale});
      ++events;
    }
  }
  if (replay(trace, 0, argv[1]).served_requests != requests) return 1;
  const double elapsed_ns = 1e9 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::printf("%.1f\n", elapsed_ns / static_cast<double>(events));
}
