// Stream capture, and the calls that invalidate it.
#pragma once

#include "driver/graph.h"
#include "driver/stream.h"

namespace sim {

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  uint64_t thread_id;
  Graph* graph;
  std::vector<Stream*> streams;  // the first is where it began
  bool invalidated = false;
  bool owns_graph = true;    // false if the program supplied it
  size_t earlier_nodes = 0;  // how many nodes the program's graph had before the capture
};

/// Null once the capture has ended.
Capture* find_capture(uint64_t id);

bool is_being_captured(const Graph& graph);

/// Invalidates `capture`, and fails the call with `status`.
[[noreturn]] void invalidate(Capture& capture, CUresult status);

/// Called first by what cuda.h calls "potentially unsafe". Fails it if a capture's mode forbids it.
void forbid_during_capture();

/// Called first by a function that waits for a whole context, which no capture mode allows.
void forbid_if_capturing_in(const Context& context);

/// For the legacy stream, a capture that work in it would have to wait for.
Capture* capture_implied_by(const Stream& stream);

void capture_step(Stream& stream, Step step);
void join_capture(Stream& stream, Capture& capture, const std::vector<Node*>& frontier);

/// For a stream that is about to be destroyed.
void leave_capture(Stream& stream);

}  // namespace sim
