// The functions whose names or parameters are particular to CUDA 13.
#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/graph.h"
#include "runtime/properties.h"

using namespace cudart;
SIM_EXPORT(cudaRuntimeGetVersion, 1, [](int* version) { deref(version) = 13000; });
SIM_EXPORT(cudaGetDeviceProperties, 2, [](auto... all) { get_properties(all..., 13); });
SIM_EXPORT(cudaMemAdvise, 4, in_context().cuMemAdvise);
SIM_EXPORT_TWINS(cudaMemPrefetchAsync, _ptsz, 5, in_context().cuMemPrefetchAsync);
SIM_EXPORT_TWINS(cudaStreamGetCaptureInfo, _ptsz, 7, in_context().cuStreamGetCaptureInfo);
SIM_EXPORT(cudaGraphAddNode, 6, add_graph_node);
SIM_EXPORT(cudaGraphAddDependencies, 5, in_context().cuGraphAddDependencies);
SIM_EXPORT(cudaMemGetDefaultMemPool, 3, driver().cuMemGetDefaultMemPool);
SIM_EXPORT(cudaMemGetMemPool, 3, driver().cuMemGetMemPool);
SIM_EXPORT(cudaMemSetMemPool, 3, driver().cuMemSetMemPool);
SIM_EXPORT(cudaGraphRemoveDependencies, 5, in_context().cuGraphRemoveDependencies);
SIM_EXPORT(cudaGraphGetEdges, 5, in_context().cuGraphGetEdges);
SIM_EXPORT(cudaGraphNodeGetDependencies, 4, in_context().cuGraphNodeGetDependencies);
SIM_EXPORT(cudaGraphNodeGetDependentNodes, 4, in_context().cuGraphNodeGetDependentNodes);
SIM_EXPORT_TWINS(cudaStreamUpdateCaptureDependencies, _ptsz, 5,
                 in_context().cuStreamUpdateCaptureDependencies);
SIM_EXPORT_TWINS(cudaMemcpyBatchAsync, _ptsz, 8, in_context().cuMemcpyBatchAsync);
SIM_EXPORT_TWINS(cudaMemPrefetchBatchAsync, _ptsz, 8, in_context().cuMemPrefetchBatchAsync);
SIM_EXPORT_TWINS(cudaMemDiscardBatchAsync, _ptsz, 5, in_context().cuMemDiscardBatchAsync);
SIM_EXPORT_TWINS(cudaMemDiscardAndPrefetchBatchAsync, _ptsz, 8,
                 in_context().cuMemDiscardAndPrefetchBatchAsync);
