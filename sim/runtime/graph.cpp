// Graphs are the driver's own objects. Only kernels and copies are described differently.
#include "runtime/graph.h"

#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/copy.h"
#include "runtime/program.h"

namespace cudart {
namespace {

// Each of these takes what one family of functions has after its handles.
CUDA_KERNEL_NODE_PARAMS kernel_node(const cudaKernelNodeParams* parameters) {
  const auto& [kernel, grid, block, shared_bytes, arguments, extra] = deref(parameters);
  return {find_function(kernel), grid.x,    grid.y, grid.z, block.x, block.y, block.z,
          shared_bytes,          arguments, extra};
}

CUDA_MEMCPY3D box_node(const cudaMemcpy3DParms* parameters) {
  return driver_copy(deref(parameters));
}

CUDA_MEMCPY3D linear_node(void* to, const void* from, size_t size_bytes, cudaMemcpyKind kind) {
  return driver_copy({.srcPtr = {const_cast<void*>(from)},
                      .dstPtr = {to},
                      .extent = {size_bytes, 1, 1},
                      .kind = kind});
}

CUDA_MEMCPY3D to_symbol_node(const void* symbol, const void* from, size_t size_bytes,
                             size_t offset_bytes, cudaMemcpyKind kind) {
  return linear_node(in_symbol(symbol, offset_bytes, size_bytes), from, size_bytes, kind);
}

CUDA_MEMCPY3D from_symbol_node(void* to, const void* symbol, size_t size_bytes, size_t offset_bytes,
                               cudaMemcpyKind kind) {
  return linear_node(to, in_symbol(symbol, offset_bytes, size_bytes), size_bytes, kind);
}

template <auto describe_copy>
constexpr auto add_copy = [](auto node, auto graph, auto after, size_t count, auto... details) {
  const Driver& api = in_context();
  const CUDA_MEMCPY3D request = describe_copy(details...);
  api.cuGraphAddMemcpyNode(node, graph, after, count, &request, current_context());
};

template <auto describe_copy>
constexpr auto set_copy = [](auto node, auto... details) {
  const CUDA_MEMCPY3D request = describe_copy(details...);
  in_context().cuGraphMemcpyNodeSetParams(node, &request);
};

template <auto describe_copy>
constexpr auto set_copy_in = [](auto executable, auto node, auto... details) {
  const Driver& api = in_context();
  const CUDA_MEMCPY3D request = describe_copy(details...);
  api.cuGraphExecMemcpyNodeSetParams(executable, node, &request, current_context());
};

void get_copy(cudaGraphNode_t node, cudaMemcpy3DParms* parameters) {
  CUDA_MEMCPY3D request{};
  in_context().cuGraphMemcpyNodeGetParams(node, &request);
  deref(parameters) = runtime_copy(request);
}

// The driver writes an allocation's address back, so other kinds of node are passed as they are.
template <class Call>
void with_any_node(cudaGraphNodeParams* parameters, const Call& call) {
  auto& given = deref(convert<CUgraphNodeParams*>(parameters));
  CUgraphNodeParams changed = given;
  if (given.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    changed.kernel.func = find_function(parameters->kernel.func);
  } else if (given.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    changed.memcpy.copyParams = driver_copy(parameters->memcpy.copyParams);
  } else {
    return call(&given);
  }
  call(&changed);
}

}  // namespace

void add_graph_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                    const cudaGraphEdgeData* edges, size_t count, cudaGraphNodeParams* parameters) {
  with_any_node(parameters, [&](CUgraphNodeParams* any) {
    in_context().cuGraphAddNode(node, graph, after, edges, count, any);
  });
}

}  // namespace cudart

using namespace cudart;
SIM_EXPORT(cudaGraphCreate, 2, in_context().cuGraphCreate);
SIM_EXPORT(cudaGraphClone, 2, in_context().cuGraphClone);
SIM_EXPORT(cudaGraphDestroy, 1, in_context().cuGraphDestroy);
SIM_EXPORT(cudaGraphAddEmptyNode, 4, in_context().cuGraphAddEmptyNode);
SIM_EXPORT(cudaGraphAddHostNode, 5, in_context().cuGraphAddHostNode);
SIM_EXPORT(cudaGraphAddChildGraphNode, 5, in_context().cuGraphAddChildGraphNode);
SIM_EXPORT(cudaGraphAddMemAllocNode, 5, in_context().cuGraphAddMemAllocNode);
SIM_EXPORT(cudaGraphAddMemFreeNode, 5, in_context().cuGraphAddMemFreeNode);
SIM_EXPORT(cudaGraphGetNodes, 3, in_context().cuGraphGetNodes);
SIM_EXPORT(cudaGraphNodeGetType, 2, in_context().cuGraphNodeGetType);
SIM_EXPORT(cudaGraphMemAllocNodeGetParams, 2, in_context().cuGraphMemAllocNodeGetParams);
SIM_EXPORT(cudaGraphMemFreeNodeGetParams, 2, in_context().cuGraphMemFreeNodeGetParams);
SIM_EXPORT(cudaGraphInstantiate, 3, in_context().cuGraphInstantiateWithFlags);
SIM_EXPORT(cudaGraphInstantiateWithFlags, 3, in_context().cuGraphInstantiateWithFlags);
SIM_EXPORT_TWINS(cudaGraphInstantiateWithParams, _ptsz, 3,
                 in_context().cuGraphInstantiateWithParams);
SIM_EXPORT_TWINS(cudaGraphLaunch, _ptsz, 2, in_context().cuGraphLaunch);
SIM_EXPORT_TWINS(cudaGraphUpload, _ptsz, 2, in_context().cuGraphUpload);
SIM_EXPORT(cudaGraphExecGetFlags, 2, in_context().cuGraphExecGetFlags);
SIM_EXPORT(cudaGraphExecDestroy, 1, in_context().cuGraphExecDestroy);
SIM_EXPORT(cudaDeviceGetGraphMemAttribute, 3, driver().cuDeviceGetGraphMemAttribute);
SIM_EXPORT(cudaDeviceSetGraphMemAttribute, 3, driver().cuDeviceSetGraphMemAttribute);
SIM_EXPORT(cudaDeviceGraphMemTrim, 1, driver().cuDeviceGraphMemTrim);

SIM_EXPORT(cudaGraphAddKernelNode, 5,
           [](auto node, auto graph, auto after, auto count, auto kernel) {
             const auto parameters = kernel_node(kernel);
             in_context().cuGraphAddKernelNode(node, graph, after, count, &parameters);
           });
SIM_EXPORT(cudaGraphKernelNodeSetParams, 2, [](auto node, auto kernel) {
  const auto parameters = kernel_node(kernel);
  in_context().cuGraphKernelNodeSetParams(node, &parameters);
});
SIM_EXPORT(cudaGraphExecKernelNodeSetParams, 3, [](auto executable, auto node, auto kernel) {
  const auto parameters = kernel_node(kernel);
  in_context().cuGraphExecKernelNodeSetParams(executable, node, &parameters);
});
SIM_EXPORT(cudaGraphKernelNodeGetAttribute, 3, in_context().cuGraphKernelNodeGetAttribute);
SIM_EXPORT(cudaGraphKernelNodeSetAttribute, 3, in_context().cuGraphKernelNodeSetAttribute);
SIM_EXPORT(cudaGraphKernelNodeCopyAttributes, 2, in_context().cuGraphKernelNodeCopyAttributes);

SIM_EXPORT(cudaGraphAddMemcpyNode, 5, add_copy<box_node>);
SIM_EXPORT(cudaGraphMemcpyNodeSetParams, 2, set_copy<box_node>);
SIM_EXPORT(cudaGraphExecMemcpyNodeSetParams, 3, set_copy_in<box_node>);
SIM_EXPORT(cudaGraphAddMemcpyNode1D, 8, add_copy<linear_node>);
SIM_EXPORT(cudaGraphMemcpyNodeSetParams1D, 5, set_copy<linear_node>);
SIM_EXPORT(cudaGraphExecMemcpyNodeSetParams1D, 6, set_copy_in<linear_node>);
SIM_EXPORT(cudaGraphAddMemcpyNodeToSymbol, 9, add_copy<to_symbol_node>);
SIM_EXPORT(cudaGraphMemcpyNodeSetParamsToSymbol, 6, set_copy<to_symbol_node>);
SIM_EXPORT(cudaGraphExecMemcpyNodeSetParamsToSymbol, 7, set_copy_in<to_symbol_node>);
SIM_EXPORT(cudaGraphAddMemcpyNodeFromSymbol, 9, add_copy<from_symbol_node>);
SIM_EXPORT(cudaGraphMemcpyNodeSetParamsFromSymbol, 6, set_copy<from_symbol_node>);
SIM_EXPORT(cudaGraphExecMemcpyNodeSetParamsFromSymbol, 7, set_copy_in<from_symbol_node>);
SIM_EXPORT(cudaGraphMemcpyNodeGetParams, 2, get_copy);

SIM_EXPORT(cudaGraphAddMemsetNode, 5,
           [](auto... all) { in_context().cuGraphAddMemsetNode(all..., current_context()); });
SIM_EXPORT(cudaGraphExecMemsetNodeSetParams, 3, [](auto... all) {
  in_context().cuGraphExecMemsetNodeSetParams(all..., current_context());
});
SIM_EXPORT(cudaGraphNodeSetParams, 2, [](auto node, auto parameters) {
  with_any_node(parameters, [&](auto any) { in_context().cuGraphNodeSetParams(node, any); });
});
SIM_EXPORT(cudaGraphExecNodeSetParams, 3, [](auto executable, auto node, auto parameters) {
  with_any_node(parameters,
                [&](auto any) { in_context().cuGraphExecNodeSetParams(executable, node, any); });
});
SIM_EXPORT(cudaGraphMemsetNodeGetParams, 2, in_context().cuGraphMemsetNodeGetParams);
SIM_EXPORT(cudaGraphMemsetNodeSetParams, 2, in_context().cuGraphMemsetNodeSetParams);
SIM_EXPORT(cudaGraphHostNodeGetParams, 2, in_context().cuGraphHostNodeGetParams);
SIM_EXPORT(cudaGraphHostNodeSetParams, 2, in_context().cuGraphHostNodeSetParams);
SIM_EXPORT(cudaGraphExecHostNodeSetParams, 3, in_context().cuGraphExecHostNodeSetParams);
SIM_EXPORT(cudaGraphExecChildGraphNodeSetParams, 3,
           in_context().cuGraphExecChildGraphNodeSetParams);
SIM_EXPORT(cudaGraphAddEventRecordNode, 5, in_context().cuGraphAddEventRecordNode);
SIM_EXPORT(cudaGraphAddEventWaitNode, 5, in_context().cuGraphAddEventWaitNode);
SIM_EXPORT(cudaGraphDestroyNode, 1, in_context().cuGraphDestroyNode);
SIM_EXPORT(cudaGraphNodeFindInClone, 3, in_context().cuGraphNodeFindInClone);
SIM_EXPORT(cudaGraphGetRootNodes, 3, in_context().cuGraphGetRootNodes);
SIM_EXPORT(cudaGraphNodeSetEnabled, 3, in_context().cuGraphNodeSetEnabled);
SIM_EXPORT(cudaGraphNodeGetEnabled, 3, in_context().cuGraphNodeGetEnabled);
SIM_EXPORT(cudaGraphExecUpdate, 3, in_context().cuGraphExecUpdate);
SIM_EXPORT(cudaUserObjectCreate, 5, in_context().cuUserObjectCreate);
SIM_EXPORT(cudaUserObjectRetain, 2, in_context().cuUserObjectRetain);
SIM_EXPORT(cudaUserObjectRelease, 2, in_context().cuUserObjectRelease);
SIM_EXPORT(cudaGraphRetainUserObject, 4, in_context().cuGraphRetainUserObject);
SIM_EXPORT(cudaGraphReleaseUserObject, 3, in_context().cuGraphReleaseUserObject);
SIM_EXPORT(cudaGraphDebugDotPrint, 3, in_context().cuGraphDebugDotPrint);
SIM_EXPORT(cudaGraphEventRecordNodeGetEvent, 2, in_context().cuGraphEventRecordNodeGetEvent);
SIM_EXPORT(cudaGraphEventRecordNodeSetEvent, 2, in_context().cuGraphEventRecordNodeSetEvent);
SIM_EXPORT(cudaGraphExecEventRecordNodeSetEvent, 3,
           in_context().cuGraphExecEventRecordNodeSetEvent);
SIM_EXPORT(cudaGraphEventWaitNodeGetEvent, 2, in_context().cuGraphEventWaitNodeGetEvent);
SIM_EXPORT(cudaGraphEventWaitNodeSetEvent, 2, in_context().cuGraphEventWaitNodeSetEvent);
SIM_EXPORT(cudaGraphExecEventWaitNodeSetEvent, 3, in_context().cuGraphExecEventWaitNodeSetEvent);
