// The functions whose names or parameters are particular to CUDA 12.
#include "runtime/call.h"
#include "runtime/program.h"
#include "runtime/properties.h"

extern "C" {
cudaError_t cudaRuntimeGetVersion(int*);
cudaError_t cudaGetDeviceProperties_v2(void*, int);
cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int);
cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t);
cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t, cudaStreamCaptureStatus*, unsigned long long*,
                                        cudaGraph_t*, const cudaGraphNode_t**, size_t*);
cudaError_t cudaGraphAddNode(cudaGraphNode_t*, cudaGraph_t, const cudaGraphNode_t*, size_t,
                             cudaGraphNodeParams*);
cudaError_t cudaGraphAddDependencies(cudaGraph_t, const cudaGraphNode_t*, const cudaGraphNode_t*,
                                     size_t);
}

namespace cudart {
namespace {

CUmemLocation location_of(int device) {
  return {device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
          device};
}

}  // namespace
}  // namespace cudart

using namespace cudart;
SIM_EXPORT(cudaRuntimeGetVersion, 1, [](int* version) { deref(version) = 12090; });
SIM_EXPORT(cudaGetDeviceProperties_v2, 2, [](auto... all) { get_properties(all..., 12); });
SIM_EXPORT(cudaMemAdvise, 4, [](auto block, auto size_bytes, auto advice, int device) {
  in_context().cuMemAdvise(block, size_bytes, advice, location_of(device));
});
SIM_EXPORT_TWINS(cudaMemPrefetchAsync, _ptsz, 4,
                 [](auto block, auto size_bytes, int device, auto stream) {
                   in_context().cuMemPrefetchAsync(block, size_bytes, location_of(device), 0,
                                                   stream);
                 });
SIM_EXPORT_TWINS(cudaStreamGetCaptureInfo_v2, _ptsz, 6,
                 [](auto stream, auto status, auto id, auto graph, auto nodes, auto count) {
                   in_context().cuStreamGetCaptureInfo(stream, status, id, graph, nodes, nullptr,
                                                       count);
                 });
SIM_EXPORT(cudaGraphAddNode, 5, [](auto node, auto graph, auto after, auto count, auto parameters) {
  add_graph_node(node, graph, after, nullptr, count, parameters);
});
SIM_EXPORT(cudaGraphAddDependencies, 4, [](auto graph, auto from, auto to, auto count) {
  in_context().cuGraphAddDependencies(graph, from, to, nullptr, count);
});
