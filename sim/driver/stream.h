// Streams. Work that is not captured is done at once, so a stream is always idle.
#pragma once

#include "driver/context.h"
#include "driver/step.h"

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
  Hints hints;
};

/// Resolves the default streams too.
Stream& get_stream(CUstream handle);

/// Like get_stream, for a call that puts work in the stream, which a capture may forbid.
Stream& use_stream(CUstream handle);

/// Does `step` now or, if the stream is capturing, at each launch of the graph.
void submit(CUstream handle, Step step);

void reclaim_streams(const Context& context);

}  // namespace sim
