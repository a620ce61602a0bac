// Streams, events, captures and graphs: the driver's own objects under the runtime's names.
#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/program.h"

namespace cudart {
namespace {

void add_kernel_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                     size_t count, const cudaKernelNodeParams* parameters) {
  const auto& [kernel, grid, block, shared_bytes, arguments, extra] = deref(parameters);
  const CUDA_KERNEL_NODE_PARAMS launch{
      find_function(kernel), grid.x,    grid.y, grid.z, block.x, block.y, block.z,
      shared_bytes,          arguments, extra};
  in_context().cuGraphAddKernelNode(node, graph, after, count, &launch);
}

}  // namespace
}  // namespace cudart

using namespace cudart;
SIM_EXPORT(cudaStreamCreate, 1, [](auto stream) { in_context().cuStreamCreate(stream, 0); });
SIM_EXPORT(cudaStreamCreateWithFlags, 2, in_context().cuStreamCreate);
SIM_EXPORT(cudaStreamCreateWithPriority, 3, in_context().cuStreamCreateWithPriority);
SIM_EXPORT(cudaStreamDestroy, 1, in_context().cuStreamDestroy);
SIM_EXPORT(cudaDeviceGetStreamPriorityRange, 2, in_context().cuCtxGetStreamPriorityRange);
SIM_EXPORT_TWINS(cudaStreamQuery, _ptsz, 1, in_context().cuStreamQuery);
SIM_EXPORT_TWINS(cudaStreamSynchronize, _ptsz, 1, in_context().cuStreamSynchronize);
SIM_EXPORT_TWINS(cudaStreamWaitEvent, _ptsz, 3, in_context().cuStreamWaitEvent);
SIM_EXPORT_TWINS(cudaStreamGetFlags, _ptsz, 2, in_context().cuStreamGetFlags);
SIM_EXPORT_TWINS(cudaStreamGetPriority, _ptsz, 2, in_context().cuStreamGetPriority);
SIM_EXPORT_TWINS(cudaStreamGetId, _ptsz, 2, in_context().cuStreamGetId);
SIM_EXPORT_TWINS(cudaStreamGetDevice, _ptsz, 2, in_context().cuStreamGetDevice);
SIM_EXPORT_TWINS(cudaStreamAddCallback, _ptsz, 4, in_context().cuStreamAddCallback);
SIM_EXPORT_TWINS(cudaLaunchHostFunc, _ptsz, 3, in_context().cuLaunchHostFunc);

SIM_EXPORT(cudaEventCreate, 1, [](auto event) { in_context().cuEventCreate(event, 0); });
SIM_EXPORT(cudaEventCreateWithFlags, 2, in_context().cuEventCreate);
SIM_EXPORT(cudaEventDestroy, 1, in_context().cuEventDestroy);
SIM_EXPORT(cudaEventQuery, 1, in_context().cuEventQuery);
SIM_EXPORT(cudaEventSynchronize, 1, in_context().cuEventSynchronize);
SIM_EXPORT(cudaEventElapsedTime, 3, in_context().cuEventElapsedTime);
SIM_EXPORT_TWINS(cudaEventRecord, _ptsz, 2, in_context().cuEventRecord);
SIM_EXPORT_TWINS(cudaEventRecordWithFlags, _ptsz, 3, in_context().cuEventRecordWithFlags);
SIM_EXPORT(cudaIpcGetEventHandle, 2, in_context().cuIpcGetEventHandle);
SIM_EXPORT(cudaIpcOpenEventHandle, 2, in_context().cuIpcOpenEventHandle);

SIM_EXPORT_TWINS(cudaStreamBeginCapture, _ptsz, 2, in_context().cuStreamBeginCapture);
SIM_EXPORT_TWINS(cudaStreamEndCapture, _ptsz, 2, in_context().cuStreamEndCapture);
SIM_EXPORT_TWINS(cudaStreamIsCapturing, _ptsz, 2, in_context().cuStreamIsCapturing);
SIM_EXPORT(cudaThreadExchangeStreamCaptureMode, 1, driver().cuThreadExchangeStreamCaptureMode);

SIM_EXPORT(cudaGraphCreate, 2, in_context().cuGraphCreate);
SIM_EXPORT(cudaGraphClone, 2, in_context().cuGraphClone);
SIM_EXPORT(cudaGraphDestroy, 1, in_context().cuGraphDestroy);
SIM_EXPORT(cudaGraphAddEmptyNode, 4, in_context().cuGraphAddEmptyNode);
SIM_EXPORT(cudaGraphAddKernelNode, 5, add_kernel_node);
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
