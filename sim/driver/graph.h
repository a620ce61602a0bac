// Graphs and their nodes, whether built by hand or by capture.
#pragma once

#include <memory>

#include "driver/call.h"

namespace sim {

struct GraphBuffer;

/// What a node does at each launch.
struct Step {
  CUgraphNodeType type;
  std::function<void()> action;         // empty for a kernel, which does not run
  std::shared_ptr<GraphBuffer> buffer;  // for an allocation or a free
};

struct Node {
  Step step;
  std::vector<Node*> dependencies;
};

struct Graph {
  std::vector<Node*> nodes;
  std::weak_ptr<void> instance;  // alive while an executable of this graph is

  bool has_memory_nodes() const;
};

inline CUgraph handle_of(Graph* graph) { return reinterpret_cast<CUgraph>(graph); }

Graph& create_graph();
Graph& get_graph(CUgraph handle);
void destroy_graph(Graph& graph);
Node& add_node(Graph& graph, Step step, std::vector<Node*> dependencies);

/// `nodes` and all that they depend on, each after its dependencies.
std::vector<Node*> in_run_order(const std::vector<Node*>& nodes);
std::vector<Step> steps_of(const Graph& graph);

/// One step that runs all of `steps`, none of which may allocate or free.
Step nested_step(std::vector<Step> steps);

}  // namespace sim
