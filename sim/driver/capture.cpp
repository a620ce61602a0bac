// Beginning, ending and inspecting captures, by the rules that cuda.h gives for capture modes.
#include "driver/capture.h"

#include <list>
#include <span>
#include <unordered_set>
#include <utility>

namespace sim {
namespace {

auto& captures = *new std::list<Capture>;

void spoil(Capture& capture) {
  if (!capture.invalidated) ++books().invalidated_captures;
  capture.invalidated = true;
}

template <class Predicate>
void forbid_for(Predicate conflicts) {
  bool allowed = true;
  for (Capture& capture : captures) {
    if (!conflicts(capture)) continue;
    spoil(capture);
    allowed = false;
  }
  require(allowed, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void dissolve(Capture& capture, bool keep_graph) {
  for (Stream* stream : capture.streams) {
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  if (!keep_graph && capture.owns_graph) destroy_graph(*capture.graph);
  captures.remove_if([id = capture.id](const Capture& other) { return other.id == id; });
}

void begin(CUstream handle, CUstreamCaptureMode mode) {
  static uint64_t last_id = 0;
  Stream& stream = get_stream(handle);
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  require(!stream.is_legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(stream.capture == nullptr, CUDA_ERROR_ILLEGAL_STATE);
  captures.push_back({++last_id, mode, this_thread().id, &create_graph(), {&stream}});
  stream.capture = &captures.back();
}

void begin_in(CUstream handle, CUgraph graph_handle, const CUgraphNode* after,
              const CUgraphEdgeData*, size_t count, CUstreamCaptureMode mode) {
  Graph& graph = get_graph(graph_handle);
  require(after != nullptr || count == 0);
  std::vector<Node*> frontier(count);
  for (size_t i = 0; i < count; ++i) frontier[i] = &node_in(graph, after[i]);
  begin(handle, mode);
  Capture& capture = captures.back();
  destroy_graph(*std::exchange(capture.graph, &graph));
  capture.owns_graph = false;
  capture.earlier_nodes = graph.nodes.size();
  capture.streams.front()->frontier = std::move(frontier);
}

bool all_joined(const Capture& capture) {
  const std::vector<Node*> order = in_run_order(capture.streams.front()->frontier);
  const std::unordered_set<const Node*> joined(order.begin(), order.end());
  const auto captured = std::span{capture.graph->nodes}.subspan(capture.earlier_nodes);
  return std::ranges::all_of(captured, [&](const Node* node) { return joined.contains(node); });
}

void end(CUstream handle, CUgraph* graph) {
  const Stream& stream = get_stream(handle);
  require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  Capture& capture = *stream.capture;
  if (capture.streams.front() != &stream) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.thread_id == this_thread().id,
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  CUresult status = all_joined(capture) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  if (capture.invalidated) status = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  set_if_given(graph, status == CUDA_SUCCESS ? handle_of(capture.graph) : nullptr);
  dissolve(capture, status == CUDA_SUCCESS && graph != nullptr);
  require(status == CUDA_SUCCESS, status);
}

void get_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id = nullptr,
              CUgraph* graph = nullptr, const CUgraphNode** dependencies = nullptr,
              const CUgraphEdgeData** edges = nullptr, size_t* dependency_count = nullptr) {
  const Stream& stream = get_stream(handle);
  require(capture_implied_by(stream) == nullptr, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream.capture == nullptr || stream.capture->invalidated) {
    deref(status) = stream.capture == nullptr ? CU_STREAM_CAPTURE_STATUS_NONE
                                              : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return;
  }
  deref(status) = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  set_if_given(id, stream.capture->id);
  set_if_given(graph, handle_of(stream.capture->graph));
  set_if_given(dependencies, reinterpret_cast<const CUgraphNode*>(stream.frontier.data()));
  set_if_given(edges, nullptr);
  set_if_given(dependency_count, stream.frontier.size());
}

constexpr auto get_some_info = [](auto... arguments) { get_info(arguments...); };

void get_info_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                 const CUgraphNode** dependencies, size_t* dependency_count) {
  get_info(handle, status, id, graph, dependencies, nullptr, dependency_count);
}

void update_dependencies(CUstream handle, CUgraphNode* nodes, const CUgraphEdgeData*, size_t count,
                         unsigned flags) {
  Stream& stream = use_stream(handle);
  require(stream.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  require(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES && (nodes != nullptr || count == 0));
  std::vector<Node*> added(count);  // `nodes` may point into the frontier itself
  for (size_t i = 0; i < count; ++i) added[i] = &node_in(*stream.capture->graph, nodes[i]);
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream.frontier.clear();
  join_capture(stream, *stream.capture, added);
}

void exchange_mode(CUstreamCaptureMode* mode) {
  require(deref(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, this_thread().capture_mode);
}

}  // namespace

Capture* find_capture(uint64_t id) {
  const auto found = std::ranges::find(captures, id, &Capture::id);
  return found == captures.end() ? nullptr : &*found;
}

bool is_being_captured(const Graph& graph) {
  return std::ranges::count(captures, &graph, &Capture::graph) != 0;
}

void invalidate(Capture& capture, CUresult status) {
  spoil(capture);
  throw Failure{status};
}

void forbid_during_capture() {
  if (captures.empty()) return;
  const Thread& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid_for([&](const Capture& capture) {
    if (capture.thread_id == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void forbid_if_capturing_in(const Context& context) {
  forbid_for([&](const Capture& capture) {
    return std::ranges::count(capture.streams, &context, &Stream::context) != 0;
  });
  forbid_during_capture();
}

Capture* capture_implied_by(const Stream& stream) {
  if (!stream.is_legacy) return nullptr;
  for (Capture& capture : captures) {
    for (const Stream* other : capture.streams) {
      if (other->context == stream.context && other->flags == CU_STREAM_DEFAULT) return &capture;
    }
  }
  return nullptr;
}

void capture_step(Stream& stream, Step step) {
  stream.frontier = {&add_node(*stream.capture->graph, std::move(step), stream.frontier)};
}

void join_capture(Stream& stream, Capture& capture, const std::vector<Node*>& frontier) {
  if (stream.is_legacy) invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream.capture == nullptr) {
    stream.capture = &capture;
    capture.streams.push_back(&stream);
  }
  if (stream.capture != &capture) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  for (Node* node : frontier) {
    if (std::ranges::count(stream.frontier, node) == 0) stream.frontier.push_back(node);
  }
}

void leave_capture(Stream& stream) {
  if (stream.capture == nullptr) return;
  if (stream.capture->streams.front() == &stream) {
    dissolve(*stream.capture, false);
  } else {
    std::erase(stream.capture->streams, &stream);
  }
}

}  // namespace sim

using namespace sim;
SIM_EXPORT_TWINS(cuStreamBeginCapture, , _ptsz, 10000, 1,
                 [](CUstream stream) { begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL); });
SIM_EXPORT_TWINS(cuStreamBeginCapture, _v2, _ptsz, 10010, 2, begin);
SIM_EXPORT_TWINS(cuStreamBeginCaptureToGraph, , _ptsz, 12030, 6, begin_in);
SIM_EXPORT_TWINS(cuStreamEndCapture, , _ptsz, 10000, 2, end);
SIM_EXPORT_TWINS(cuStreamIsCapturing, , _ptsz, 10000, 2, get_some_info);
SIM_EXPORT_TWINS(cuStreamGetCaptureInfo, , _ptsz, 10010, 3, get_some_info);
SIM_EXPORT_TWINS(cuStreamGetCaptureInfo, _v2, _ptsz, 11030, 6, get_info_v2);
SIM_EXPORT_TWINS(cuStreamGetCaptureInfo, _v3, _ptsz, 12030, 7, get_info);
SIM_EXPORT(cuThreadExchangeStreamCaptureMode, , 10010, 1, exchange_mode);
SIM_EXPORT_TWINS(cuStreamUpdateCaptureDependencies, , _ptsz, 11030, 4,
                 [](auto stream, auto nodes, auto count, auto flags) {
                   update_dependencies(stream, nodes, nullptr, count, flags);
                 });
SIM_EXPORT_TWINS(cuStreamUpdateCaptureDependencies, _v2, _ptsz, 12030, 5, update_dependencies);
