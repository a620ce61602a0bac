// What only a later driver can do. These run on top of hosts/later_driver.c.
#include <dlfcn.h>

#include "gpu.h"

// Takes 8 MiB by the way that is named, at a location with the given type and id, and keeps half.
SCENARIO(at_location) {
  use_device(1);
  use_device(0);
  CUstream stream = create_stream();
  CUmemPoolProps where{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED};
  where.location = {static_cast<CUmemLocationType>(number_argument(1)), number_argument(2)};
  CUmemoryPool pool = nullptr;
  CUgraph graph = nullptr;
  const auto from_pool = [&] {
    allocate_from(pool, 4 * MiB, stream);
    CHECK(cuMemFreeAsync(allocate_from(pool, 4 * MiB, stream), stream));
  };
  if (argument_is(0, "physical")) {
    CUmemAllocationProp properties = on_device(0);
    properties.location = where.location;
    create_physical(4 * MiB, properties);
    CHECK(cuMemRelease(create_physical(4 * MiB, properties)));
  } else if (argument_is(0, "default_pool")) {
    CUmemoryPool devices_own = nullptr;
    CHECK(cuDeviceGetDefaultMemPool(&devices_own, 1));
    CHECK(cuMemGetDefaultMemPool(&pool, &where.location, where.allocType));
    from_pool();
    CHECK(cuMemFreeAsync(allocate_from(devices_own, MiB, stream), stream));
  } else if (argument_is(0, "node")) {
    CHECK(cuGraphCreate(&graph, 0));
    CUDA_MEM_ALLOC_NODE_PARAMS block{.poolProps = where, .bytesize = 4 * MiB};
    CUgraphNode nodes[3] = {};
    CHECK(cuGraphAddMemAllocNode(&nodes[0], graph, nullptr, 0, &block));
    CHECK(cuGraphAddMemAllocNode(&nodes[1], graph, &nodes[0], 1, &block));
    CHECK(cuGraphAddMemFreeNode(&nodes[2], graph, &nodes[1], 1, block.dptr));
  } else {
    CHECK(cuMemPoolCreate(&pool, &where));
    if (argument_is(0, "pool")) from_pool();
    if (argument_is(0, "capture")) graph = capture(stream, from_pool);
  }
  if (graph != nullptr) launch_and_wait(instantiate(graph), stream);
}

SCENARIO(recapture) {
  use_device(0);
  CUstream stream = create_stream();
  const auto work = [&] { CHECK(cuMemFreeAsync(allocate_async(4 * MiB, stream), stream)); };
  CUgraph graph = capture(stream, work);
  using Begin = CUresult(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);
  CHECK(find<Begin>(RTLD_DEFAULT, "cuStreamBeginRecaptureToGraph")(
      stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, nullptr, nullptr));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  launch_and_wait(instantiate(graph), stream);
}
