// Programs for a dry run's verdict: ways to meet a refusal, and ways to take only a context.
#include "gpu.h"

namespace {

[[gnu::noinline]] bool try_and_free(size_t size_bytes) {
  CUdeviceptr block = 0;
  if (cuMemAlloc(&block, size_bytes) != CUDA_SUCCESS) return false;
  CHECK(cuMemFree(block));
  return true;
}

}  // namespace

SCENARIO(meet_a_refusal) {
  use_device(0);
  const size_t half_bytes = total_bytes(0) / 2;
  const CUdeviceptr cache = allocate(half_bytes);
  if (argument_is(0, "halve")) {
    size_t size_bytes = half_bytes;
    for (volatile bool is_served = false; !is_served; size_bytes /= 2)
      is_served = try_and_free(size_bytes);
  } else {
    try_and_free(half_bytes);
  }
  CHECK(cuMemFree(cache));
  CHECK(cuMemFree(allocate(argument_is(0, "retry") ? half_bytes : MiB)));
}

SCENARIO(allocate_only_in_a_graph) {
  use_device(0);
  CUstream stream = create_stream();
  CUgraph graph =
      capture(stream, [&] { CHECK(cuMemFreeAsync(allocate_async(64 * MiB, stream), stream)); });
  launch_and_wait(instantiate(graph), stream);
}

SCENARIO(allocate_only_pinned) {
  use_device(0);
  void* block = nullptr;
  CHECK(cuMemAllocHost(&block, MiB));
  CHECK(cuMemFreeHost(block));
  CHECK(cuDevicePrimaryCtxReset(0));
}
