// Graphs with memory nodes, and captures that the profiler must leave intact.
#include <thread>

#include "gpu.h"

static CUgraph record_allocation(CUstream stream, CUdeviceptr& address) {
  return capture(stream, [&] { address = allocate_async(4 * MiB, stream); });
}

SCENARIO(graph_frees_its_memory) {
  use_device(0);
  CUstream stream = create_stream();
  CUgraphExec executable = instantiate(capture(stream, [&] {
    CHECK(cuMemFreeAsync(allocate_async(4 * MiB, stream), stream));
    CHECK(cuMemFreeAsync(allocate_async(2 * MiB, stream), stream));
  }));
  stage("captured");
  for (int i = 0; i < number_argument(0); ++i) launch_and_wait(executable, stream);
}

SCENARIO(memory_outlives_its_graph) {
  use_device(0);
  CUstream stream = create_stream();
  CUdeviceptr address = 0;
  CUgraph graph = record_allocation(stream, address);
  CUgraphExec executable = instantiate(graph);
  stage("captured");
  launch_and_wait(executable, stream);
  stage("launched");
  CHECK(cuGraphExecDestroy(executable));
  CHECK(cuGraphDestroy(graph));
  stage("destroyed");
  if (argument_is(0, "cuMemFree")) CHECK(cuMemFree(address));
  if (argument_is(0, "cuMemFreeAsync")) CHECK(cuMemFreeAsync(address, stream));
  if (argument_is(0, "graph")) {
    executable = instantiate(capture(stream, [&] { CHECK(cuMemFreeAsync(address, stream)); }));
    stage("free captured");
    launch_and_wait(executable, stream);
  }
}

SCENARIO(auto_free_on_launch) {
  use_device(0);
  CUstream stream = create_stream();
  CUdeviceptr address = 0;
  CUgraph graph = record_allocation(stream, address);
  CUgraphExec executable = instantiate(graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  CHECK(cuGraphDestroy(graph));
  for (int i = 0; i < 3; ++i) launch_and_wait(executable, stream);
}

SCENARIO(explicit_nodes) {
  use_device(0);
  CUgraph graph = nullptr;
  CHECK(cuGraphCreate(&graph, 0));
  CUDA_MEM_ALLOC_NODE_PARAMS block{};
  block.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  block.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUgraphNode nodes[3] = {};
  block.bytesize = 2 * MiB;
  CHECK(cuGraphAddMemAllocNode(&nodes[0], graph, nullptr, 0, &block));
  if (argument_is(0, "cuGraphAddNode")) {
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    node.alloc.poolProps = block.poolProps;
    node.alloc.bytesize = 4 * MiB;
    CHECK(cuGraphAddNode(&nodes[1], graph, &nodes[0], nullptr, 1, &node));
    CUgraphNodeParams release{};
    release.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
    release.free.dptr = node.alloc.dptr;
    CHECK(cuGraphAddNode(&nodes[2], graph, &nodes[1], nullptr, 1, &release));
  } else {
    block.bytesize = 4 * MiB;
    CHECK(cuGraphAddMemAllocNode(&nodes[1], graph, &nodes[0], 1, &block));
    CHECK(cuGraphAddMemFreeNode(&nodes[2], graph, &nodes[1], 1, block.dptr));
  }
  CUgraphExec executable = instantiate(graph);
  stage("built");
  launch_and_wait(executable, create_stream());
}

// Each step is a moment at which a profiler is tempted to ask the driver for figures.
static void tempt_the_profiler(CUcontext context, CUstream stream, CUmemoryPool pool) {
  CHECK(cuCtxSetCurrent(context));
  // The program's own calls are allowed in relaxed mode alone; the ranges come outside of it.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const Range range("beside the capture");
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  CHECK(cuMemFreeAsync(allocate_from(pool, 64 * MiB, stream), stream));
  CUdeviceptr block = 0;
  EXPECT(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&block, MiB * MiB));
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT(CU_STREAM_CAPTURE_MODE_RELAXED, mode);  // The profiler left the mode as it found it.
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(work_beside_a_capture) {
  CUcontext context = use_device(0);
  CUstream captured = create_stream();
  CUstream other = create_stream();
  CUmemoryPool pool = create_pool(0, 0);
  CUgraph graph = capture(captured, [&] {
    const CUdeviceptr block = allocate_from(pool, 4 * MiB, captured);
    std::thread(tempt_the_profiler, context, other, pool).join();
    tempt_the_profiler(context, other, pool);
    CHECK(cuMemFreeAsync(block, captured));
  });
  launch_and_wait(instantiate(graph), captured);
}
