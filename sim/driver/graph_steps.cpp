// The step for each kind of node.
#include "driver/graph_steps.h"

#include "driver/copy.h"
#include "driver/event.h"
#include "driver/graph_memory.h"
#include "driver/launch.h"

namespace sim {
namespace {

template <class Parameters>
Step function_or_kernel_step(const Parameters& launch) {
  auto* function = launch.func != nullptr ? launch.func : reinterpret_cast<CUfunction>(launch.kern);
  return kernel_step(function, launch.kernelParams);
}

template <class Parameters>
Step placed_allocation_step(Parameters& allocation) {
  Step step = allocation_step(allocation.poolProps, allocation.bytesize);
  allocation.dptr = step.buffer->address;
  return step;
}

}  // namespace

Step step_for(const Graph&) { return {CU_GRAPH_NODE_TYPE_EMPTY}; }

Step step_for(const Graph&, const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
  CUfunction function = deref(kernel).func;
  return kernel_step(function, kernel->kernelParams);
}

Step step_for(const Graph&, const CUDA_KERNEL_NODE_PARAMS_v2* kernel) {
  return function_or_kernel_step(deref(kernel));
}

Step step_for(const Graph&, const CUDA_MEMCPY3D* copy, CUcontext) { return copy_step(deref(copy)); }

Step step_for(const Graph&, const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
  return fill_step(deref(fill));
}

Step step_for(const Graph&, const CUDA_HOST_NODE_PARAMS* host) {
  const auto [function, data] = deref(host);
  return host_step(function, data);
}

Step step_for(const Graph&, CUgraph child) {
  const Graph& inner = get_graph(child);
  return nested_step(steps_of(inner), inner.user_objects);
}

Step step_for(const Graph&, CUDA_MEM_ALLOC_NODE_PARAMS* allocation) {
  return placed_allocation_step(deref(allocation));
}

Step step_for(const Graph& graph, CUdeviceptr freed_address) {
  return free_step(graph, freed_address);
}

Step step_for(const Graph& graph, CUgraphNodeParams* any) {
  switch (deref(any).type) {
    case CU_GRAPH_NODE_TYPE_EMPTY: return step_for(graph);
    case CU_GRAPH_NODE_TYPE_KERNEL: return function_or_kernel_step(any->kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY: return copy_step(any->memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      const auto& fill = any->memset;
      return fill_step(
          {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height});
    }
    case CU_GRAPH_NODE_TYPE_HOST: return host_step(any->host.fn, any->host.userData);
    case CU_GRAPH_NODE_TYPE_GRAPH: return step_for(graph, any->graph.graph);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD: return record_step(any->eventRecord.event);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT: return wait_step(any->eventWait.event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: return placed_allocation_step(any->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE: return free_step(graph, any->free.dptr);
    default: refuse_part("a conditional, semaphore or batch node of a graph");
  }
}

void replace_step(Step& step, Step replacement) {
  require(step.type == replacement.type && step.buffer == nullptr);
  step = std::move(replacement);
}

}  // namespace sim
