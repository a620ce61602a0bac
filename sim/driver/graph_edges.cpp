// The shape of a graph: listing its nodes and edges, and adding and removing edges.
#include <algorithm>
#include <fstream>

#include "driver/graph.h"

namespace sim {
namespace {

// With no `list`, a caller asks only for the count. Unused entries of a list are set to null.
void list_nodes(const std::vector<Node*>& nodes, CUgraphNode* list, size_t* count) {
  const size_t room = deref(count);
  *count = list == nullptr ? nodes.size() : std::min(room, nodes.size());
  for (size_t i = 0; list != nullptr && i < room; ++i) {
    list[i] = i < nodes.size() ? handle_of(nodes[i]) : nullptr;
  }
}

// Every edge is of the default kind, whose data is all zeros.
void list_ends(const std::vector<Node*>& nodes, CUgraphNode* list, CUgraphEdgeData* edges,
               size_t* count) {
  list_nodes(nodes, list, count);
  if (list != nullptr && edges != nullptr) std::fill_n(edges, *count, CUgraphEdgeData{});
}

void get_roots(CUgraph graph, CUgraphNode* list, size_t* count) {
  std::vector<Node*> roots = get_graph(graph).nodes;
  std::erase_if(roots, [](const Node* node) { return !node->dependencies.empty(); });
  list_nodes(roots, list, count);
}

void get_edges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges,
               size_t* count) {
  require((from == nullptr) == (to == nullptr));
  std::vector<Node*> earlier;
  std::vector<Node*> later;
  for (Node* node : get_graph(graph).nodes) {
    earlier.insert(earlier.end(), node->dependencies.begin(), node->dependencies.end());
    later.resize(earlier.size(), node);
  }
  size_t room = deref(count);
  list_nodes(earlier, from, &room);
  list_ends(later, to, edges, count);
}

void get_dependencies(CUgraphNode node, CUgraphNode* list, CUgraphEdgeData* edges, size_t* count) {
  list_ends(get_node(node).dependencies, list, edges, count);
}

void get_dependents(CUgraphNode handle, CUgraphNode* list, CUgraphEdgeData* edges, size_t* count) {
  const Node& node = get_node(handle);
  std::vector<Node*> dependents;
  for (Node* other : node.graph->nodes) {
    if (std::ranges::count(other->dependencies, &node) != 0) dependents.push_back(other);
  }
  list_ends(dependents, list, edges, count);
}

void add_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
               const CUgraphEdgeData*, size_t count) {
  require(count == 0 || (from != nullptr && to != nullptr));
  const Graph& graph = get_graph(handle);
  for (size_t i = 0; i < count; ++i) {
    Node& earlier = node_in(graph, from[i]);
    Node& later = node_in(graph, to[i]);
    require(std::ranges::count(in_run_order({&earlier}), &later) == 0);  // no cycles
    later.dependencies.push_back(&earlier);
  }
}

void remove_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                  const CUgraphEdgeData*, size_t count) {
  require(count == 0 || (from != nullptr && to != nullptr));
  const Graph& graph = get_graph(handle);
  require(!graph.has_memory_nodes());
  for (size_t i = 0; i < count; ++i) {
    require(std::erase(node_in(graph, to[i]).dependencies, &node_in(graph, from[i])) != 0);
  }
}

void print_dot(CUgraph handle, const char* path, unsigned /*details*/) {
  const Graph& graph = get_graph(handle);
  std::ofstream file{&deref(path)};
  file << "digraph {\n";
  for (const Node* node : graph.nodes) {
    file << node->id << ";\n";
    for (const Node* earlier : node->dependencies)
      file << earlier->id << " -> " << node->id << ";\n";
  }
  file << "}\n" << std::flush;
  require(file.good(), CUDA_ERROR_OPERATING_SYSTEM);
}

// The older generation of each function has no parameter for the edges' data.
template <auto function>
constexpr auto one_list =
    [](auto node, auto list, auto count) { function(node, list, nullptr, count); };
template <auto function>
constexpr auto two_lists =
    [](auto graph, auto from, auto to, auto count) { function(graph, from, to, nullptr, count); };

}  // namespace
}  // namespace sim

using namespace sim;
SIM_EXPORT(cuGraphGetNodes, , 10000, 3, [](auto graph, auto list, auto count) {
  list_nodes(get_graph(graph).nodes, list, count);
});
SIM_EXPORT(cuGraphGetRootNodes, , 10000, 3, get_roots);
SIM_EXPORT(cuGraphGetEdges, , 10000, 4, two_lists<get_edges>);
SIM_EXPORT(cuGraphGetEdges, _v2, 12030, 5, get_edges);
SIM_EXPORT(cuGraphNodeGetDependencies, , 10000, 3, one_list<get_dependencies>);
SIM_EXPORT(cuGraphNodeGetDependencies, _v2, 12030, 4, get_dependencies);
SIM_EXPORT(cuGraphNodeGetDependentNodes, , 10000, 3, one_list<get_dependents>);
SIM_EXPORT(cuGraphNodeGetDependentNodes, _v2, 12030, 4, get_dependents);
SIM_EXPORT(cuGraphAddDependencies, , 10000, 4, two_lists<add_edges>);
SIM_EXPORT(cuGraphAddDependencies, _v2, 12030, 5, add_edges);
SIM_EXPORT(cuGraphRemoveDependencies, , 10000, 4, two_lists<remove_edges>);
SIM_EXPORT(cuGraphRemoveDependencies, _v2, 12030, 5, remove_edges);
SIM_EXPORT(cuGraphDebugDotPrint, , 11030, 3, print_dot);
