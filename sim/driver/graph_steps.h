// Turns the parameters of a node, in each form that the API has, into the node's step.
#pragma once

#include "driver/graph.h"

namespace sim {

/// `graph` is where the node is, or will be. The types of the other arguments say which kind of
/// node is meant. An allocation's parameters are given its address.
Step step_for(const Graph& graph);
Step step_for(const Graph& graph, const CUDA_KERNEL_NODE_PARAMS_v1* kernel);
Step step_for(const Graph& graph, const CUDA_KERNEL_NODE_PARAMS_v2* kernel);
Step step_for(const Graph& graph, const CUDA_MEMCPY3D* copy, CUcontext context = nullptr);
Step step_for(const Graph& graph, const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context = nullptr);
Step step_for(const Graph& graph, const CUDA_HOST_NODE_PARAMS* host);
Step step_for(const Graph& graph, CUgraph child);
Step step_for(const Graph& graph, CUDA_MEM_ALLOC_NODE_PARAMS* allocation);
Step step_for(const Graph& graph, CUdeviceptr freed_address);
Step step_for(const Graph& graph, CUgraphNodeParams* any);
inline Step step_for(const Graph&, Step step) { return step; }

/// Gives a node new parameters. Its type cannot change, and a memory node cannot change at all.
void replace_step(Step& step, Step replacement);

}  // namespace sim
