// A long run with many distinct stacks, for the page's test and benchmark.
#include <vector>

#include "gpu.h"

// Each bit of `path` picks one of two calls, so every path is a stack of its own.
static CUdeviceptr descend(int levels, int path, size_t size_bytes) {
  if (levels == 0) return allocate(size_bytes);
  if (path % 2 == 0) return descend(levels - 1, path / 2, size_bytes);
  return descend(levels - 1, path / 2, size_bytes + 256);
}

// Takes the number of sites, up to 16,384, and of events. Every site leaks its last block.
SCENARIO(many_sites) {
  use_device(0);
  const int sites = number_argument(0);
  std::vector<CUdeviceptr> held(sites);
  for (int round = 0, rounds = number_argument(1) / 2 / sites; round < rounds; ++round) {
    const Range range("round");
    for (int site = 0; site < sites; ++site) {
      if (round > 0) CHECK(cuMemFree(held[site]));
      held[site] = descend(14, site, KiB * (1 + round % 7));
    }
  }
}
