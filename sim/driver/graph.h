// Graphs and their nodes, whether built by hand or by capture.
#pragma once

#include "driver/step.h"
#include "driver/user_object.h"

namespace sim {

struct Graph;

struct Node {
  Step step;
  std::vector<Node*> dependencies;
  Graph* graph = nullptr;
  uint64_t id = 0;           // never used again, unlike a handle
  uint64_t original_id = 0;  // of the node that this one is a clone of
  Hints hints;
};

struct Graph {
  std::vector<Node*> nodes;
  std::weak_ptr<void> instance;  // alive while an executable of this graph is
  UserObjects user_objects;

  bool has_memory_nodes() const;
};

inline CUgraph handle_of(Graph* graph) { return reinterpret_cast<CUgraph>(graph); }
inline CUgraphNode handle_of(Node* node) { return reinterpret_cast<CUgraphNode>(node); }

Graph& create_graph();
Graph& get_graph(CUgraph handle);
void destroy_graph(Graph& graph);
Node& get_node(CUgraphNode handle);

/// Fails the call if the node is another graph's.
Node& node_in(const Graph& graph, CUgraphNode handle);

Node& add_node(Graph& graph, Step step, std::vector<Node*> dependencies);

/// `nodes` and all that they depend on, each after its dependencies.
std::vector<Node*> in_run_order(const std::vector<Node*>& nodes);
std::vector<Step> steps_of(const Graph& graph);

/// One step that runs all of `steps`, none of which may allocate or free.
Step nested_step(std::vector<Step> steps, const UserObjects& user_objects);

}  // namespace sim
