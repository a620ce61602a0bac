// Instantiating, updating and launching graphs.
#include <set>

#include "driver/capture.h"
#include "driver/event.h"
#include "driver/graph_memory.h"
#include "driver/graph_steps.h"
#include "driver/registry.h"

namespace sim {
namespace {

// For each step, the positions of the steps that it depends on.
using Topology = std::vector<std::vector<size_t>>;

struct Executable {
  std::shared_ptr<std::vector<Step>> steps;
  uint64_t flags;
  Topology topology;
  std::vector<uint64_t> node_ids;  // of the graph that was instantiated, even after an update
  UserObjects user_objects;
  std::set<size_t> disabled;
};

auto& executables = *new Registry<CUgraphExec, Executable>{&Books::graph_execs};

Executable& get_executable(CUgraphExec handle) {
  return executables.get(handle, CUDA_ERROR_INVALID_VALUE);
}

Topology topology_of(const std::vector<Node*>& order) {
  std::unordered_map<const Node*, size_t> positions;
  Topology topology(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    positions[order[i]] = i;
    for (const Node* earlier : order[i]->dependencies) topology[i].push_back(positions[earlier]);
  }
  return topology;
}

void take_steps(Executable& executable, Graph& graph) {
  executable.steps = std::make_shared<std::vector<Step>>(steps_of(graph));
  executable.user_objects = graph.user_objects;
  graph.instance = executable.steps;
}

void instantiate(CUgraphExec* handle, CUgraph graph_handle, unsigned long long flags) {
  current_context();
  Graph& graph = get_graph(graph_handle);
  require(graph.instance.expired() || !graph.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  const std::vector<Node*> order = in_run_order(graph.nodes);
  Executable& executable =
      executables.create(handle, {.flags = flags, .topology = topology_of(order)});
  for (const Node* node : order) executable.node_ids.push_back(node->id);
  take_steps(executable, graph);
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

CUgraphExecUpdateResultInfo compare(const Executable& executable, const Graph& graph) {
  if (graph.nodes.size() != executable.steps->size()) {
    return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  }
  const std::vector<Node*> order = in_run_order(graph.nodes);
  const Topology topology = topology_of(order);
  for (size_t i = 0; i < order.size(); ++i) {
    if (topology[i] != executable.topology[i]) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, handle_of(order[i])};
    }
    if (order[i]->step.type != (*executable.steps)[i].type) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, handle_of(order[i])};
    }
  }
  // A graph with memory nodes has one instance at a time.
  const bool has_other = !graph.instance.expired() && graph.instance.lock() != executable.steps;
  if (has_other && graph.has_memory_nodes()) return {CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED};
  return {CU_GRAPH_EXEC_UPDATE_SUCCESS};
}

void update_and_tell(CUgraphExec handle, CUgraph graph_handle, CUgraphNode* error_node,
                     CUgraphExecUpdateResult* result) {
  deref(result) = CU_GRAPH_EXEC_UPDATE_ERROR;
  Executable& executable = get_executable(handle);
  Graph& graph = get_graph(graph_handle);
  const CUgraphExecUpdateResultInfo outcome = compare(executable, graph);
  *result = outcome.result;
  set_if_given(error_node, outcome.errorNode);
  require(*result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  take_steps(executable, graph);
}

void update(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* outcome) {
  deref(outcome) = {};
  update_and_tell(handle, graph, &outcome->errorNode, &outcome->result);
}

size_t position_of(CUgraphNode node, const Executable& executable) {
  const auto found = std::ranges::find(executable.node_ids, get_node(node).id);
  require(found != executable.node_ids.end());
  return found - executable.node_ids.begin();
}

constexpr auto set_executable_node = [](CUgraphExec handle, CUgraphNode node, auto... details) {
  const Executable& executable = get_executable(handle);
  Step& step = (*executable.steps)[position_of(node, executable)];
  replace_step(step, step_for(*get_node(node).graph, details...));
};

void set_enabled(CUgraphExec handle, CUgraphNode node, unsigned enabled) {
  Executable& executable = get_executable(handle);
  const size_t position = position_of(node, executable);
  const CUgraphNodeType type = get_node(node).step.type;
  require(type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
          type == CU_GRAPH_NODE_TYPE_MEMSET);
  executable.disabled.erase(position);
  if (enabled == 0) executable.disabled.insert(position);
}

void get_enabled(CUgraphExec handle, CUgraphNode node, unsigned* enabled) {
  const Executable& executable = get_executable(handle);
  deref(enabled) = !executable.disabled.contains(position_of(node, executable));
}

void launch(CUgraphExec handle, CUstream stream_handle) {
  const Executable& executable = get_executable(handle);
  Stream& stream = use_stream(stream_handle);
  auto steps = executable.steps;
  if (!executable.disabled.empty()) steps = std::make_shared<std::vector<Step>>(*steps);
  for (const size_t position : executable.disabled) (*steps)[position].action = nullptr;
  if (stream.capture != nullptr) {
    return capture_step(stream, nested_step(*steps, executable.user_objects));
  }
  const bool auto_free = (executable.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
  run_steps(*steps, auto_free, stream.id);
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
SIM_EXPORT(cuGraphExecUpdate, , 10020, 4, update_and_tell);
SIM_EXPORT(cuGraphExecUpdate, _v2, 12000, 3, update);
SIM_EXPORT(cuGraphExecNodeSetParams, , 12020, 3, set_executable_node);
SIM_EXPORT(cuGraphExecKernelNodeSetParams, , 10010, 3, set_executable_node);
SIM_EXPORT(cuGraphExecKernelNodeSetParams, _v2, 12000, 3, set_executable_node);
SIM_EXPORT(cuGraphExecMemcpyNodeSetParams, , 10020, 4, set_executable_node);
SIM_EXPORT(cuGraphExecMemsetNodeSetParams, , 10020, 4, set_executable_node);
SIM_EXPORT(cuGraphExecHostNodeSetParams, , 10020, 3, set_executable_node);
SIM_EXPORT(cuGraphExecChildGraphNodeSetParams, , 11010, 3, set_executable_node);
SIM_EXPORT(cuGraphNodeSetEnabled, , 11060, 3, set_enabled);
SIM_EXPORT(cuGraphNodeGetEnabled, , 11060, 3, get_enabled);
SIM_EXPORT(cuGraphExecEventRecordNodeSetEvent, , 11010, 3, [](auto handle, auto node, auto event) {
  set_executable_node(handle, node, record_step(event));
});
SIM_EXPORT(cuGraphExecEventWaitNodeSetEvent, , 11010, 3, [](auto handle, auto node, auto event) {
  set_executable_node(handle, node, wait_step(event));
});
