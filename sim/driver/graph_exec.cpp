// Instantiating and launching graphs.
#include "driver/capture.h"
#include "driver/graph_memory.h"
#include "driver/registry.h"

namespace sim {
namespace {

struct Executable {
  std::shared_ptr<std::vector<Step>> steps;
  uint64_t flags;
};

auto& executables = *new Registry<CUgraphExec, Executable>{&Books::graph_execs};

Executable& get_executable(CUgraphExec handle) {
  return executables.get(handle, CUDA_ERROR_INVALID_VALUE);
}

void instantiate(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  current_context();
  Graph& graph = get_graph(graph_handle);
  require(graph.instance.expired() || !graph.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  const auto steps = std::make_shared<std::vector<Step>>(steps_of(graph));
  executables.create(handle, {steps, flags});
  graph.instance = steps;
}

void instantiate_with_log(CUgraphExec* handle, CUgraph graph, CUgraphNode*, char*, size_t) {
  instantiate(handle, graph, 0);
}

void instantiate_with_parameters(CUgraphExec* handle, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  deref(parameters).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  parameters->hErrNode_out = nullptr;
  instantiate(handle, graph, parameters->flags);
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void launch(CUgraphExec handle, CUstream stream_handle) {
  const Executable& executable = get_executable(handle);
  Stream& stream = use_stream(stream_handle);
  if (stream.capture != nullptr) return capture_step(stream, nested_step(*executable.steps));
  const bool auto_free = (executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
  run_steps(*executable.steps, auto_free, stream.id);
}

void upload(CUgraphExec handle, CUstream stream) {
  get_executable(handle);
  use_stream(stream);
}

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuGraphInstantiate, , 10000, 5, instantiate_with_log);
SIM_EXPORT(cuGraphInstantiate, _v2, 11000, 5, instantiate_with_log);
SIM_EXPORT(cuGraphInstantiateWithFlags, , 11040, 3, instantiate);
SIM_EXPORT_TWINS(cuGraphInstantiateWithParams, , _ptsz, 12000, 3, instantiate_with_parameters);
SIM_EXPORT_TWINS(cuGraphLaunch, , _ptsz, 10000, 2, launch);
SIM_EXPORT_TWINS(cuGraphUpload, , _ptsz, 11010, 2, upload);
SIM_EXPORT(cuGraphExecGetFlags, , 12000, 2,
           [](auto handle, auto flags) { deref(flags) = get_executable(handle).flags; });
SIM_EXPORT(cuGraphExecDestroy, , 10000, 1,
           [](CUgraphExec handle) { executables.erase(get_executable(handle)); });
