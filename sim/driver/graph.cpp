// Building and copying graphs, and the parameters of their nodes.
#include "driver/graph.h"

#include <unordered_set>

#include "driver/capture.h"
#include "driver/event.h"
#include "driver/graph_memory.h"
#include "driver/graph_steps.h"
#include "driver/registry.h"

namespace sim {
namespace {

auto& graphs = *new Registry<CUgraph, Graph>;
auto& nodes = *new Registry<CUgraphNode, Node>;

// The type of `details` says which kind of node is meant.
constexpr auto add = [](CUgraphNode* handle, CUgraph graph_handle, const CUgraphNode* after,
                        size_t count, auto... details) {
  require(handle != nullptr && (after != nullptr || count == 0));
  Graph& graph = get_graph(graph_handle);
  std::vector<Node*> dependencies(count);
  for (size_t i = 0; i < count; ++i) dependencies[i] = &node_in(graph, after[i]);
  *handle = nodes.handle_of(&add_node(graph, step_for(graph, details...), std::move(dependencies)));
};

void add_with_edges(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after,
                    const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  add(handle, graph, after, count, parameters);
}

template <Step (*step_of)(CUevent)>
void add_event(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after, size_t count,
               CUevent event) {
  add(handle, graph, after, count, step_of(event));
}

constexpr auto set_node_parameters = [](CUgraphNode handle, auto parameters) {
  Node& node = get_node(handle);
  replace_step(node.step, step_for(*node.graph, parameters));
};

constexpr auto get_parameters = []<class Parameters>(CUgraphNode handle, Parameters* parameters) {
  deref(parameters) = deref(std::get_if<Parameters>(&get_node(handle).step.parameters));
};

void destroy_node(CUgraphNode handle) {
  Node& node = get_node(handle);
  Graph& graph = *node.graph;
  require(!graph.has_memory_nodes());
  require(!is_being_captured(graph), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  std::erase(graph.nodes, &node);
  for (Node* other : graph.nodes) std::erase(other->dependencies, &node);
  nodes.erase(node);
}

void create_graph(CUgraph* handle, unsigned flags) {
  require(flags == 0);
  graphs.create(handle, {});
}

void destroy_graph(CUgraph handle) {
  Graph& graph = get_graph(handle);
  require(!is_being_captured(graph), CUDA_ERROR_ILLEGAL_STATE);
  destroy_graph(graph);
}

void copy_graph(CUgraph* handle, CUgraph original_handle) {
  const Graph& original = get_graph(original_handle);
  require(!original.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  Graph& copy = graphs.create(handle, {.user_objects = original.user_objects});
  std::unordered_map<const Node*, Node*> copies;
  for (const Node* node : in_run_order(original.nodes)) {
    std::vector<Node*> dependencies = node->dependencies;
    for (Node*& dependency : dependencies) dependency = copies[dependency];
    copies[node] = &add_node(copy, node->step, std::move(dependencies));
    copies[node]->original_id = node->id;
    copies[node]->hints = node->hints;
  }
}

void find_in_clone(CUgraphNode* handle, CUgraphNode original, CUgraph clone) {
  const std::vector<Node*>& all = get_graph(clone).nodes;
  const auto found = std::ranges::find(all, get_node(original).id, &Node::original_id);
  require(found != all.end());
  deref(handle) = handle_of(*found);
}

const GraphBuffer& buffer_of(CUgraphNode handle, CUgraphNodeType type) {
  const Step& step = get_node(handle).step;
  require(step.type == type);
  return *step.buffer;
}

void get_allocation(CUgraphNode handle, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  const GraphBuffer& buffer = buffer_of(handle, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  deref(parameters) = {
      .poolProps = buffer.properties, .bytesize = buffer.size_bytes, .dptr = buffer.address};
}

void get_freed_address(CUgraphNode handle, CUdeviceptr* address) {
  deref(address) = buffer_of(handle, CU_GRAPH_NODE_TYPE_MEM_FREE).address;
}

}  // namespace

bool Graph::has_memory_nodes() const {
  return std::ranges::any_of(nodes, [](const Node* node) { return node->step.buffer != nullptr; });
}

Graph& create_graph() { return graphs.add({}); }
Graph& get_graph(CUgraph handle) { return graphs.get(handle, CUDA_ERROR_INVALID_VALUE); }

void destroy_graph(Graph& graph) {
  for (Node* node : graph.nodes) nodes.erase(*node);
  graphs.erase(graph);
}

Node& get_node(CUgraphNode handle) { return nodes.get(handle, CUDA_ERROR_INVALID_VALUE); }

Node& node_in(const Graph& graph, CUgraphNode handle) {
  Node& node = get_node(handle);
  require(node.graph == &graph);
  return node;
}

Node& add_node(Graph& graph, Step step, std::vector<Node*> dependencies) {
  static uint64_t last_id = 0;
  return *graph.nodes.emplace_back(
      &nodes.add({std::move(step), std::move(dependencies), &graph, ++last_id}));
}

std::vector<Node*> in_run_order(const std::vector<Node*>& wanted) {
  std::vector<Node*> order;
  std::unordered_set<const Node*> placed;
  std::vector<Node*> pending(wanted.rbegin(), wanted.rend());  // a chain can be too long to recurse
  while (!pending.empty()) {
    Node* node = pending.back();
    const size_t depth = pending.size();
    for (Node* dependency : node->dependencies) {
      if (!placed.contains(dependency)) pending.push_back(dependency);
    }
    if (pending.size() != depth) continue;
    pending.pop_back();
    if (placed.insert(node).second) order.push_back(node);
  }
  return order;
}

std::vector<Step> steps_of(const Graph& graph) {
  std::vector<Step> steps;
  steps.reserve(graph.nodes.size());
  for (const Node* node : in_run_order(graph.nodes)) steps.push_back(node->step);
  return steps;
}

Step nested_step(std::vector<Step> steps, const UserObjects& user_objects) {
  for (const Step& step : steps) require(step.buffer == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  return {CU_GRAPH_NODE_TYPE_GRAPH, [steps = std::move(steps), kept_alive = user_objects] {
            for (const Step& step : steps) {
              if (step.action) step.action();
            }
          }};
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuGraphCreate, , 10000, 2, create_graph);
SIM_EXPORT(cuGraphClone, , 10000, 2, copy_graph);
SIM_EXPORT(cuGraphDestroy, , 10000, 1, destroy_graph);
SIM_EXPORT(cuGraphAddEmptyNode, , 10000, 4, add);
SIM_EXPORT(cuGraphAddKernelNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddKernelNode, _v2, 12000, 5, add);
SIM_EXPORT(cuGraphAddHostNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddChildGraphNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddMemAllocNode, , 11040, 5, add);
SIM_EXPORT(cuGraphAddMemFreeNode, , 11040, 5, add);
SIM_EXPORT(cuGraphAddNode, , 12020, 5, add);
SIM_EXPORT(cuGraphAddNode, _v2, 12030, 6, add_with_edges);
SIM_EXPORT(cuGraphAddMemcpyNode, , 10000, 6, add);
SIM_EXPORT(cuGraphAddMemsetNode, , 10000, 6, add);
SIM_EXPORT(cuGraphAddEventRecordNode, , 11010, 5, add_event<record_step>);
SIM_EXPORT(cuGraphAddEventWaitNode, , 11010, 5, add_event<wait_step>);
SIM_EXPORT(cuGraphDestroyNode, , 10000, 1, destroy_node);
SIM_EXPORT(cuGraphNodeFindInClone, , 10000, 3, find_in_clone);
SIM_EXPORT(cuGraphNodeSetParams, , 12020, 2, set_node_parameters);
SIM_EXPORT(cuGraphKernelNodeSetParams, , 10000, 2, set_node_parameters);
SIM_EXPORT(cuGraphKernelNodeSetParams, _v2, 12000, 2, set_node_parameters);
SIM_EXPORT(cuGraphMemcpyNodeSetParams, , 10000, 2, set_node_parameters);
SIM_EXPORT(cuGraphMemsetNodeSetParams, , 10000, 2, set_node_parameters);
SIM_EXPORT(cuGraphHostNodeSetParams, , 10000, 2, set_node_parameters);
SIM_EXPORT(cuGraphMemcpyNodeGetParams, , 10000, 2, get_parameters);
SIM_EXPORT(cuGraphMemsetNodeGetParams, , 10000, 2, get_parameters);
SIM_EXPORT(cuGraphHostNodeGetParams, , 10000, 2, get_parameters);
SIM_EXPORT(cuGraphNodeGetType, , 10000, 2,
           [](auto node, auto type) { deref(type) = get_node(node).step.type; });
SIM_EXPORT(cuGraphMemAllocNodeGetParams, , 11040, 2, get_allocation);
SIM_EXPORT(cuGraphMemFreeNodeGetParams, , 11040, 2, get_freed_address);
SIM_EXPORT(cuGraphEventRecordNodeGetEvent, , 11010, 2, get_parameters);
SIM_EXPORT(cuGraphEventRecordNodeSetEvent, , 11010, 2,
           [](auto node, auto event) { set_node_parameters(node, record_step(event)); });
SIM_EXPORT(cuGraphEventWaitNodeGetEvent, , 11010, 2, get_parameters);
SIM_EXPORT(cuGraphEventWaitNodeSetEvent, , 11010, 2,
           [](auto node, auto event) { set_node_parameters(node, wait_step(event)); });
