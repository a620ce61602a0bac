// Streams. Work that is not captured is done at once, so a stream is always idle.
#pragma once

#include "driver/context.h"

namespace sim {

struct Capture;
struct Node;

struct Stream {
  Context* context;
  uint32_t id;
  unsigned flags = CU_STREAM_DEFAULT;
  int priority = 0;
  bool is_legacy = false;
  Capture* capture = nullptr;
  std::vector<Node*> frontier;  // what the next captured node depends on
};

/// Resolves the default streams too.
Stream& get_stream(CUstream handle);

/// get_stream for a call that puts work in the stream, which a capture may forbid.
Stream& use_stream(CUstream handle);

/// Does `action` now or, if the stream is capturing, at each launch of the graph.
void submit(CUstream handle, CUgraphNodeType type, std::function<void()> action);

void reclaim_streams(const Context& context);

}  // namespace sim
