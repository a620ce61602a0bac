// The part of graphs whose parameters differ between CUDA 12 and 13.
#pragma once

#include "runtime/driver_api.h"

namespace cudart {

/// cudaGraphAddNode.
void add_graph_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                    const cudaGraphEdgeData* edges, size_t count, cudaGraphNodeParams* parameters);

}  // namespace cudart
