// One piece of work, which a stream does at once and a graph does at each launch.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "driver/call.h"

namespace sim {

struct GraphBuffer;

/// The attributes of a stream or a kernel node. They only tune launches, so they are only kept.
using Hints = std::map<CUlaunchAttributeID, CUlaunchAttributeValue>;

struct Step {
  CUgraphNodeType type;
  std::function<void()> action;         // may be empty
  std::shared_ptr<GraphBuffer> buffer;  // for an allocation or a free
  // What a program gets when it asks a node for its parameters.
  std::variant<std::monostate, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUDA_HOST_NODE_PARAMS,
               CUevent>
      parameters;
};

}  // namespace sim
