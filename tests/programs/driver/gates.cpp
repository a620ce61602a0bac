// Programs for the gate: loops that grow or do not, one-time buffers, and ranks.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <optional>
#include <string>

#include "gpu.h"

namespace {

CUdeviceptr keep_output(size_t size_bytes) { return allocate(size_bytes); }

CUdeviceptr lookup_table() {
  static const CUdeviceptr table = allocate(4096);
  return table;
}

}  // namespace

// Keeps the outputs of the last N of 40 steps, and frees them all before it exits.
SCENARIO(keeps_outputs) {
  use_device(0);
  std::deque<CUdeviceptr> outputs;
  std::optional<Range> whole;
  if (argument_is(0, "one_range")) whole.emplace("serve");
  for (int step = 0; step < 40; ++step) {
    std::optional<Range> range;
    if (argument_is(0, "named")) range.emplace("step");
    if (argument_is(0, "numbered")) range.emplace(("step " + std::to_string(step)).c_str());
    if (whole) usleep(30'000);
    outputs.push_back(keep_output(1000));
    if (std::ssize(outputs) <= number_argument(1)) continue;
    CHECK(cuMemFree(outputs.front()));
    outputs.pop_front();
  }
  for (const CUdeviceptr output : outputs) CHECK(cuMemFree(output));
}

// Two copies of one line, as a compiler makes when it unrolls a loop.
SCENARIO(unrolled_growth) {
  use_device(0);
  for (int step = 0; step < 40; ++step) {
    const Range range("step");
    step % 2 == 0 ? keep_output(900) : keep_output(1100);
  }
}

SCENARIO(graph_cache_outgrows_eviction) {
  use_device(0);
  CHECK(cuMemFree(allocate(MiB)));
  CUgraph graph = nullptr;
  CHECK(cuGraphCreate(&graph, 0));
  std::deque<CUgraphExec> cache;
  for (int request = 0; request < 64; ++request) {
    const Range range("request");
    cache.push_back(instantiate(graph));
    if (request % 4 != 3) continue;
    CHECK(cuGraphExecDestroy(cache.front()));
    cache.pop_front();
  }
}

SCENARIO(static_buffer) {
  use_device(0);
  for (int step = 0; step < 20; ++step) {
    const Range range("step");
    lookup_table();
    if (argument_is(0, "and_growth")) keep_output(100);
  }
}

SCENARIO(leaks_in_range_named) {
  use_device(0);
  const Range range(argument(0));
  const Range inner("inner");
  keep_output(1000);
}

// Rank r peaks at r + 1 MiB on GPU r % 2, and leaks r * 100 bytes.
SCENARIO(mpi_rank) {
  const char* text = std::getenv("OMPI_COMM_WORLD_RANK");
  const auto rank = static_cast<int>(std::strtol(text ? text : "0", nullptr, 10));
  use_device(rank % 2);
  const Range range("solve");
  CHECK(cuMemFree(allocate((rank + 1) * MiB)));
  if (rank > 0) keep_output(rank * size_t{100});
}

SCENARIO(library_with_handle) {
  use_device(0);
  void* library = open_library(argument(0), RTLD_LOCAL);
  const CUdeviceptr handle = find<CUdeviceptr()>(library, "create_handle")();
  if (argument_is(1, "destroyed")) CHECK(cuMemFree(handle));
}
