// The functions whose names or parameters are particular to CUDA 13.
#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/program.h"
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
