// Building, copying and inspecting graphs.
#include "driver/graph.h"

#include <unordered_set>

#include "driver/graph_memory.h"
#include "driver/launch.h"
#include "driver/module.h"
#include "driver/registry.h"

namespace sim {
namespace {

auto& graphs = *new Registry<CUgraph, Graph>;
auto& nodes = *new Registry<CUgraphNode, Node>;

Node& get_node(CUgraphNode handle) { return nodes.get(handle, CUDA_ERROR_INVALID_VALUE); }

Node& node_in(const Graph& graph, CUgraphNode handle) {
  Node& node = get_node(handle);
  require(std::find(graph.nodes.rbegin(), graph.nodes.rend(), &node) != graph.nodes.rend());
  return node;
}

Step step_for(const Graph&, CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  Step step = allocation_step(deref(parameters).poolProps, parameters->bytesize);
  parameters->dptr = step.buffer->address;
  return step;
}

Step step_for(const Graph& graph, CUdeviceptr address) { return free_step(graph, address); }
Step step_for(const Graph&) { return {CU_GRAPH_NODE_TYPE_EMPTY}; }
Step step_for(const Graph&, CUgraph child) { return nested_step(steps_of(get_graph(child))); }

Step step_for(const Graph&, const CUDA_HOST_NODE_PARAMS* parameters) {
  return {CU_GRAPH_NODE_TYPE_HOST, host_action(deref(parameters).fn, parameters->userData)};
}

template <class KernelParameters>
Step step_for(const Graph&, const KernelParameters* parameters) {
  check_function(deref(parameters).func);
  return {CU_GRAPH_NODE_TYPE_KERNEL};
}

Step step_for(const Graph& graph, CUgraphNodeParams* parameters) {
  switch (deref(parameters).type) {
    case CU_GRAPH_NODE_TYPE_EMPTY: return step_for(graph);
    case CU_GRAPH_NODE_TYPE_KERNEL: return step_for(graph, &parameters->kernel);
    case CU_GRAPH_NODE_TYPE_GRAPH: return step_for(graph, parameters->graph.graph);
    case CU_GRAPH_NODE_TYPE_MEM_FREE: return step_for(graph, parameters->free.dptr);
    case CU_GRAPH_NODE_TYPE_HOST:
      return {parameters->type, host_action(parameters->host.fn, parameters->host.userData)};
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: {
      Step step = allocation_step(parameters->alloc.poolProps, parameters->alloc.bytesize);
      parameters->alloc.dptr = step.buffer->address;
      return step;
    }
    default: throw Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
}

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

void add_dependencies(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                      size_t count) {
  require(count == 0 || (from != nullptr && to != nullptr));
  const Graph& graph = get_graph(handle);
  for (size_t i = 0; i < count; ++i) {
    Node& earlier = node_in(graph, from[i]);
    Node& later = node_in(graph, to[i]);
    require(std::ranges::count(in_run_order({&earlier}), &later) == 0);  // no cycles
    later.dependencies.push_back(&earlier);
  }
}

void create(CUgraph* handle, unsigned flags) {
  require(flags == 0);
  graphs.create(handle, {});
}

void copy_graph(CUgraph* handle, CUgraph original_handle) {
  const Graph& original = get_graph(original_handle);
  require(!original.has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
  Graph& copy = graphs.create(handle, {});
  std::unordered_map<const Node*, Node*> copies;
  for (const Node* node : in_run_order(original.nodes)) {
    std::vector<Node*> dependencies = node->dependencies;
    for (Node*& dependency : dependencies) dependency = copies[dependency];
    copies[node] = &add_node(copy, node->step, std::move(dependencies));
  }
}

void get_nodes(CUgraph handle, CUgraphNode* list, size_t* count) {
  const std::vector<Node*>& all = get_graph(handle).nodes;
  const size_t room = deref(count);
  *count = list == nullptr ? all.size() : std::min(room, all.size());
  for (size_t i = 0; list != nullptr && i < room; ++i) {
    list[i] = i < all.size() ? nodes.handle_of(all[i]) : nullptr;
  }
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

Node& add_node(Graph& graph, Step step, std::vector<Node*> dependencies) {
  return *graph.nodes.emplace_back(&nodes.add({std::move(step), std::move(dependencies)}));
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

Step nested_step(std::vector<Step> steps) {
  for (const Step& step : steps) require(step.buffer == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  return {CU_GRAPH_NODE_TYPE_GRAPH, [steps = std::move(steps)] {
            for (const Step& step : steps) {
              if (step.action) step.action();
            }
          }};
}

}  // namespace sim

using namespace sim;
SIM_EXPORT(cuGraphCreate, , 10000, 2, create);
SIM_EXPORT(cuGraphClone, , 10000, 2, copy_graph);
SIM_EXPORT(cuGraphDestroy, , 10000, 1, [](CUgraph graph) { destroy_graph(get_graph(graph)); });
SIM_EXPORT(cuGraphAddEmptyNode, , 10000, 4, add);
SIM_EXPORT(cuGraphAddKernelNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddKernelNode, _v2, 12000, 5, add);
SIM_EXPORT(cuGraphAddHostNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddChildGraphNode, , 10000, 5, add);
SIM_EXPORT(cuGraphAddMemAllocNode, , 11040, 5, add);
SIM_EXPORT(cuGraphAddMemFreeNode, , 11040, 5, add);
SIM_EXPORT(cuGraphAddNode, , 12020, 5, add);
SIM_EXPORT(cuGraphAddNode, _v2, 12030, 6, add_with_edges);
SIM_EXPORT(cuGraphAddDependencies, , 10000, 4, add_dependencies);
SIM_EXPORT(cuGraphAddDependencies, _v2, 12030, 5,
           [](auto graph, auto from, auto to, const CUgraphEdgeData*, auto count) {
             add_dependencies(graph, from, to, count);
           });
SIM_EXPORT(cuGraphGetNodes, , 10000, 3, get_nodes);
SIM_EXPORT(cuGraphNodeGetType, , 10000, 2,
           [](auto node, auto type) { deref(type) = get_node(node).step.type; });
SIM_EXPORT(cuGraphMemAllocNodeGetParams, , 11040, 2, get_allocation);
SIM_EXPORT(cuGraphMemFreeNodeGetParams, , 11040, 2, get_freed_address);
