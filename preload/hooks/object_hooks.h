// The bodies of the driver's hooks for contexts, graphs and other handles.
#pragma once

#include <tuple>

#include "preload/api/ballast.h"
#include "preload/cuda/context_limits.h"
#include "preload/cuda/launches.h"
#include "preload/cuda/views.h"
#include "preload/hooks/memory_hooks.h"

namespace gpumemtrace::preload::hooks {

// The last argument. Newer versions of a function add arguments in the middle, and the one that we
// need stays at the end.
auto last(auto... arguments) {
  return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
}

CUresult make_context(auto& call, bool primary, CUcontext* context, auto... arguments) {
  const CUdevice device = last(arguments...);
  std::optional<NvmlGauge> gauge;
  record(call, [&](Recorder& recorder) {
    recorder.cuda.contexts.before_making(recorder, device, gauge);
  });
  const CUresult status = call.real(context, arguments...);
  record(call, [&](Recorder& recorder) {
    if (status != CUDA_SUCCESS) return recorder.failed(status, Kind::context, device, 0);
    recorder.cuda.contexts.created(recorder, *context, device, primary, gauge);
    recorder.session.part<Ballast>().context_made(recorder, device);
  });
  return status;
}

CUresult context_create(auto& call, auto... arguments) {
  return make_context(call, false, arguments...);
}
CUresult primary_retain(auto& call, auto... arguments) {
  return make_context(call, true, arguments...);
}

CUresult context_attach(auto& call, CUcontext* context, unsigned flags) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).contexts.attached(recorder, *context);
  };
  return on_success(call, note, context, flags);
}

template <Ending ending>
CUresult context_end(auto& call, auto context_or_device) {
  ledger::ContextId id{};
  record(call, [&](Recorder& recorder) {
    id = recorder.cuda.contexts.find(recorder, context_or_device);
    recorder.cuda.contexts.begin_ending(recorder, id, ending);
  });
  const auto note = [&](Recorder& recorder, Session& session) {
    if constexpr (ending == Ending::release &&
                  std::is_same_v<decltype(context_or_device), CUdevice>) {
      // A reference can outlast its context's reset.
      if (id == ledger::ContextId::none)
        return cuda_of(session).contexts.released_after_reset(recorder, context_or_device);
    }
    cuda_of(session).contexts.ended(recorder, id, ending);
  };
  const CUresult status = on_success(call, note, context_or_device);
  record(call, [&](Recorder& recorder) { Contexts::finish_ending(recorder, id); });
  return status;
}

CUresult set_limit(auto& call, CUlimit limit, size_t value) {
  std::optional<LimitChange> change;
  record(call, [&](Recorder& recorder) { change.emplace(recorder, limit); });
  const CUresult status = call.real(limit, value);
  if (change) record(call, [&](Recorder& recorder) { change->finish(recorder, status, value); });
  return status;
}

template <Kind kind>
CUresult view_create(auto& call, auto* handle, auto... rest) {
  const CUresult status = call.real(handle, rest...);
  record(call,
         [&](Recorder& recorder) { view_created(recorder, status, kind, result(status, handle)); });
  return status;
}

template <Kind kind>
CUresult view_destroy(auto& call, auto handle) {
  const CUresult status = call.real(handle);
  record(call, [&](Recorder& recorder) { view_destroyed(recorder, status, kind, handle); });
  return status;
}

template <Kind kind>
CUresult handle_create(auto& call, auto* handle, auto... rest) {
  const CUresult status = call.real(handle, rest...);
  record(call,
         [&](Recorder& recorder) { recorder.allocated(status, kind, result(status, handle), 1); });
  return status;
}

template <Kind kind>
CUresult handle_destroy(auto& call, auto handle) {
  record(call, [&](Recorder& recorder) {
    Graphs& graphs = recorder.cuda.graphs;
    if constexpr (kind == Kind::graph_exec) graphs.forget_executable(recorder, handle);
    if constexpr (kind == Kind::stream) {
      if (graphs.any_capture()) graphs.capture_ended(recorder, handle, nullptr);
    }
  });
  return mem_free<kind>(call, handle);
}

CUresult begin_capture(auto& call, CUstream stream, auto... rest) {
  record(call, [](Recorder& recorder) { recorder.cuda.graphs.before_capture(); });
  const CUresult status = call.real(stream, rest...);
  record(call, [&](Recorder& recorder) {
    recorder.cuda.graphs.capture_began(recorder, status == CUDA_SUCCESS, call.stream(stream));
  });
  return status;
}

CUresult end_capture(auto& call, CUstream stream, CUgraph* graph) {
  const CUresult status = call.real(stream, graph);
  record(call, [&](Recorder& recorder) {
    Graphs& graphs = recorder.cuda.graphs;
    if (status != CUDA_SUCCESS && graphs.is_capturing(recorder, call.stream(stream))) return;
    graphs.capture_ended(recorder, call.stream(stream),
                         reinterpret_cast<CUgraph>(result(status, graph)));
  });
  return status;
}

// A capture into a graphics API's command list makes no graph.
CUresult end_capture_to_graphics(auto& call, CUstream stream) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).graphs.capture_ended(recorder, call.stream(stream), nullptr);
  };
  return on_success(call, note, stream);
}

inline void added_node(Recorder& recorder, CUgraph graph, CUdeviceptr freed_address) {
  recorder.cuda.graphs.add_node(recorder, graph, nullptr, freed_address);
}

void added_node(Recorder& recorder, CUgraph graph, const auto* allocation) {
  const auto& pool = allocation->poolProps;
  recorder.cuda.graphs.add_node(recorder, graph, nullptr, allocation->dptr, allocation->bytesize,
                                locate(pool.location, pool.allocType, Kind::graph));
}

inline void added_node(Recorder& recorder, CUgraph graph, CUgraphNodeParams* node) {
  if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) added_node(recorder, graph, &node->alloc);
  if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE) added_node(recorder, graph, node->free.dptr);
  // Only a child that is moved in may have memory nodes.
  if (node->type == CU_GRAPH_NODE_TYPE_GRAPH)
    recorder.cuda.graphs.add_child(recorder, graph, node->graph.graph);
}

CUresult graph_add_node(auto& call, CUgraphNode* node, CUgraph graph, auto... rest) {
  const auto note = [&](Recorder& recorder, Session&) {
    added_node(recorder, graph, last(rest...));
  };
  return on_success(call, note, node, graph, rest...);
}

CUresult graph_destroy(auto& call, CUgraph graph) {
  record(call, [&](Recorder& recorder) { recorder.cuda.graphs.forget_graph(recorder, graph); });
  return call.real(graph);
}

inline uint64_t instantiation_flags(unsigned long long flags) { return flags; }
inline uint64_t instantiation_flags(const CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return parameters->flags;
}
inline uint64_t instantiation_flags(CUgraphNode*, char*, size_t) { return 0; }

CUresult graph_instantiate(auto& call, CUgraphExec* executable, CUgraph graph, auto... rest) {
  const CUresult status = handle_create<Kind::graph_exec>(call, executable, graph, rest...);
  if (status != CUDA_SUCCESS) return status;
  record(call, [&](Recorder& recorder) {
    const bool frees =
        (instantiation_flags(rest...) & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
    recorder.cuda.graphs.instantiated(recorder, *executable, graph, frees);
  });
  return status;
}

CUresult graph_exec_update(auto& call, CUgraphExec executable, CUgraph graph, auto... rest) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).graphs.instantiated(recorder, executable, graph, std::nullopt);
  };
  return on_success(call, note, executable, graph, rest...);
}

CUresult graph_launch(auto& call, CUgraphExec executable, CUstream stream) {
  const CUresult status = call.real(executable, stream);
  Launches::count();
  if (uses_cuda()) with_session([](Session& session) { Access(session).apply(event::GraphUse{}); });
  if (Session* session = Session::existing();
      session != nullptr && session->uses_cuda() && cuda_of(*session).graphs.any_memory_node()) {
    record(call, [&](Recorder& recorder) {
      recorder.cuda.graphs.launched(recorder, status, executable);
    });
  }
  return status;
}

CUresult graph_trim(auto& call, CUdevice device) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.refresh_graph_pool(recorder, device, true);
  };
  return on_success(call, note, device);
}

}  // namespace gpumemtrace::preload::hooks
