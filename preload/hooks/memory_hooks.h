// The bodies of the driver's memory hooks. Each serves every ABI generation of its function.
#pragma once

#include "preload/cuda/array_size.h"
#include "preload/cuda/recorder.h"
#include "preload/cuda/tokens.h"

namespace gpumemtrace::preload::hooks {

// What a call wrote to its first argument. After a failure, that may not even be a valid pointer.
uint64_t result(Status status, const auto* output) {
  return status == CUDA_SUCCESS && output != nullptr ? key_of(*output) : 0;
}

template <Kind kind>
CUresult mem_alloc(auto& call, auto* address, auto size_bytes, auto... flags) {
  const CUresult status = call.real(address, size_bytes, flags...);
  record(call, [&](Recorder& recorder) {
    recorder.allocated(status, kind, result(status, address), size_bytes);
  });
  return status;
}

CUresult mem_alloc_pitch(auto& call, auto* address, auto* pitch, auto width_bytes, auto height,
                         unsigned element_bytes) {
  const CUresult status = call.real(address, pitch, width_bytes, height, element_bytes);
  record(call, [&](Recorder& recorder) {
    const uint64_t row_bytes = status == CUDA_SUCCESS ? result(status, pitch) : width_bytes;
    recorder.allocated(status, Kind::pitched, result(status, address), row_bytes * height);
  });
  return status;
}

template <Kind kind>
CUresult mem_free(auto& call, auto address) {
  const CUresult status = call.real(address);
  record(call, [&](Recorder& recorder) { recorder.freed(status, kind, key_of(address)); });
  return status;
}

CUresult host_register(auto& call, void* address, size_t size_bytes, unsigned flags) {
  const CUresult status = call.real(address, size_bytes, flags);
  record(call, [&](Recorder& recorder) {
    recorder.allocated(status, Kind::registered, key_of(address), size_bytes);
  });
  return status;
}

uint64_t size_of(const auto* given, auto... levels) {
  CUDA_ARRAY3D_DESCRIPTOR array{};
  if (given != nullptr) {
    array = {given->Width, given->Height, 0, given->Format, given->NumChannels};
    if constexpr (requires { given->Depth; }) {
      array.Depth = given->Depth;
      array.Flags = given->Flags;
    }
  }
  return array_size_bytes(array, (0U + ... + levels));
}

CUresult array_create(auto& call, auto* handle, const auto* given, auto... levels) {
  const CUresult status = call.real(handle, given, levels...);
  record(call, [&](Recorder& recorder) {
    recorder.allocated(status, Kind::array, result(status, handle), size_of(given, levels...));
  });
  return status;
}

inline void allocated_async(Recorder& recorder, Status status, uint64_t address,
                            uint64_t size_bytes, CUmemoryPool pool, CUstream given) {
  Session& session = recorder.session;
  CUstream stream = recorder.call.stream(given);
  if (address == 0 || !cuda_of(session).graphs.is_capturing(recorder, stream)) {
    return cuda_of(session).pools.allocated(recorder, status, address, size_bytes, pool, stream);
  }
  Location location = cuda_of(session).pools.location_of(recorder, pool, stream);
  if (location.kind == Kind::pool) location.kind = Kind::graph;
  cuda_of(session).graphs.add_node(recorder, nullptr, stream, address, size_bytes, location);
}

inline void allocated_async(Recorder& recorder, Status status, uint64_t address,
                            uint64_t size_bytes, CUstream stream) {
  allocated_async(recorder, status, address, size_bytes, nullptr, stream);
}

CUresult mem_alloc_async(auto& call, CUdeviceptr* address, size_t size_bytes,
                         auto... pool_and_stream) {
  const CUresult status = call.real(address, size_bytes, pool_and_stream...);
  record(call, [&](Recorder& recorder) {
    allocated_async(recorder, status, result(status, address), size_bytes, pool_and_stream...);
  });
  return status;
}

CUresult mem_free_async(auto& call, CUdeviceptr address, CUstream stream) {
  const CUresult status = call.real(address, stream);
  record(call, [&](Recorder& recorder) {
    Graphs& graphs = recorder.cuda.graphs;
    if (status == CUDA_SUCCESS && graphs.is_capturing(recorder, call.stream(stream))) {
      return graphs.add_node(recorder, nullptr, call.stream(stream), address);
    }
    recorder.freed(status, Kind::pool, address);
  });
  return status;
}

// Forwards a call that changes nothing when it fails.
CUresult on_success(auto& call, auto&& note, auto... arguments) {
  const CUresult status = call.real(arguments...);
  if (status == CUDA_SUCCESS)
    record(call, [&](Recorder& recorder) { note(recorder, recorder.session); });
  return status;
}

CUresult pool_create(auto& call, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.created(recorder, *pool,
                                   locate(properties->location, properties->allocType, Kind::pool));
  };
  return on_success(call, note, pool, properties);
}

CUresult pool_destroy(auto& call, CUmemoryPool pool) {
  record(call, [&](Recorder& recorder) {
    recorder.cuda.pools.set_being_destroyed(recorder, pool, true);
  });
  const CUresult status = call.real(pool);
  record(call, [&](Recorder& recorder) {
    Pools& pools = recorder.cuda.pools;
    if (status == CUDA_SUCCESS || status == CUDA_ERROR_DEINITIALIZED)
      return pools.destroyed(recorder, pool);
    pools.set_being_destroyed(recorder, pool, false);
  });
  return status;
}

CUresult pool_trim(auto& call, CUmemoryPool pool, size_t keep_bytes) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.trimmed(recorder, pool);
  };
  return on_success(call, note, pool, keep_bytes);
}

CUresult pool_set_attribute(auto& call, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value) {
  const auto note = [&](Recorder& recorder, Session& session) {
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return;
    cuda_of(session).pools.set_threshold(recorder, pool, *static_cast<const cuuint64_t*>(value));
  };
  return on_success(call, note, pool, attribute, value);
}

CUresult device_get_pool(auto& call, CUmemoryPool* pool, CUdevice device) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.found(recorder, *pool, {Kind::pool, device});
  };
  return on_success(call, note, pool, device);
}

CUresult device_set_pool(auto& call, CUdevice device, CUmemoryPool pool) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.made_current(recorder, pool, device);
  };
  return on_success(call, note, device, pool);
}

CUresult location_get_pool(auto& call, CUmemoryPool* pool, CUmemLocation* location,
                           CUmemAllocationType type) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).pools.found(recorder, *pool, locate(*location, type, Kind::pool));
  };
  return on_success(call, note, pool, location, type);
}

CUresult location_set_pool(auto& call, CUmemLocation* location, CUmemAllocationType type,
                           CUmemoryPool pool) {
  const auto note = [&](Recorder& recorder, Session& session) {
    const auto [kind, device, part] = locate(*location, type, Kind::pool);
    if (kind == Kind::pool && part == 0)
      cuda_of(session).pools.made_current(recorder, pool, device);
  };
  return on_success(call, note, location, type, pool);
}

CUresult synchronize(auto& call, auto... what) {
  if (!uses_cuda()) return call.real(what...);
  note_progress();
  if (!cuda_of(*Session::existing()).pools.any()) return call.real(what...);
  return on_success(
      call,
      [](Recorder& recorder, Session& session) { cuda_of(session).pools.synchronized(recorder); },
      what...);
}

CUresult physical_create(auto& call, CUmemGenericAllocationHandle* handle, size_t size_bytes,
                         const CUmemAllocationProp* properties, unsigned long long flags) {
  const CUresult status = call.real(handle, size_bytes, properties, flags);
  record(call, [&](Recorder& recorder) {
    const Location location =
        properties != nullptr ? locate(properties->location, properties->type, Kind::virtual_memory)
                              : Location{Kind::virtual_memory, ledger::no_device};
    if (status != CUDA_SUCCESS)
      return recorder.failed(status, location.kind, location.device, size_bytes);
    recorder.cuda.shared_memory.created(recorder, *handle, size_bytes, location);
  });
  return status;
}

CUresult physical_release(auto& call, CUmemGenericAllocationHandle handle) {
  SharedMemory::PhysicalId id{};
  record(call,
         [&](Recorder& recorder) { id = recorder.cuda.shared_memory.find(recorder, handle); });
  const CUresult status = call.real(handle);
  record(call, [&](Recorder& recorder) {
    const bool is_late = status == CUDA_ERROR_DEINITIALIZED && id != SharedMemory::PhysicalId::none;
    if (status != CUDA_SUCCESS && !is_late)
      return recorder.failed(status, Kind::virtual_memory, ledger::no_device, 0, true);
    if (is_late) ++recorder.cuda.late_frees;
    recorder.cuda.shared_memory.released(recorder, id);
  });
  return status;
}

CUresult physical_retain(auto& call, CUmemGenericAllocationHandle* handle, void* address) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).shared_memory.retained(recorder, *handle, key_of(address));
  };
  return on_success(call, note, handle, address);
}

CUresult physical_map(auto& call, CUdeviceptr address, size_t size_bytes, size_t offset,
                      CUmemGenericAllocationHandle handle, unsigned long long flags) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).shared_memory.mapped(recorder, address, size_bytes, handle);
  };
  return on_success(call, note, address, size_bytes, offset, handle, flags);
}

CUresult physical_unmap(auto& call, CUdeviceptr address, size_t size_bytes) {
  std::vector<SharedMemory::Mapping> mappings;
  record(call, [&](Recorder& recorder) {
    mappings = recorder.cuda.shared_memory.take_mappings(recorder, address, size_bytes);
  });
  const CUresult status = call.real(address, size_bytes);
  record(call, [&](Recorder& recorder) {
    const bool is_late = status == CUDA_ERROR_DEINITIALIZED && !mappings.empty();
    recorder.cuda.shared_memory.unmapped(recorder, status == CUDA_SUCCESS || is_late, mappings);
    if (is_late) ++recorder.cuda.late_frees;
    if (status != CUDA_SUCCESS && !is_late)
      recorder.failed(status, Kind::virtual_memory, ledger::no_device, size_bytes, true);
  });
  return status;
}

CUresult physical_export(auto& call, void* shareable, CUmemGenericAllocationHandle handle,
                         CUmemAllocationHandleType type, unsigned long long flags) {
  const auto note = [&](Recorder& recorder, Session& session) {
    const bool is_descriptor = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const int descriptor = is_descriptor ? *static_cast<const int*>(shareable) : -1;
    cuda_of(session).shared_memory.exported(recorder, handle, descriptor,
                                            token_of(type, descriptor, shareable));
  };
  return on_success(call, note, shareable, handle, type, flags);
}

// For a file descriptor, `shareable` is the descriptor's number and not a pointer.
CUresult physical_import(auto& call, CUmemGenericAllocationHandle* handle, void* shareable,
                         CUmemAllocationHandleType type) {
  const auto note = [&](Recorder& recorder, Session& session) {
    const bool is_descriptor = type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const int descriptor = is_descriptor ? static_cast<int>(key_of(shareable)) : -1;
    cuda_of(session).shared_memory.imported(recorder, *handle, descriptor,
                                            token_of(type, descriptor, shareable));
  };
  return on_success(call, note, handle, shareable, type);
}

CUresult ipc_export(auto& call, auto* handle, CUdeviceptr address) {
  const auto note = [&](Recorder& recorder, Session&) {
    SharedMemory::exported_block(recorder, address, token_of(*handle));
  };
  return on_success(call, note, handle, address);
}

inline uint64_t token_among(const CUipcMemHandle& handle, unsigned) { return token_of(handle); }
inline uint64_t token_among(CUmemoryPool, CUmemPoolPtrExportData* data) { return token_of(*data); }

CUresult ipc_open(auto& call, CUdeviceptr* address, auto... rest) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).shared_memory.opened(recorder, *address, token_among(rest...));
  };
  return on_success(call, note, address, rest...);
}

CUresult external_buffer(auto& call, CUdeviceptr* address, CUexternalMemory memory,
                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  const auto note = [&](Recorder& recorder, Session& session) {
    cuda_of(session).shared_memory.opened_external(recorder, *address, buffer->size);
  };
  return on_success(call, note, address, memory, buffer);
}

// The array's memory is the other API's, so CUPTI's record of it must not add a block.
CUresult external_array(auto& call, auto... arguments) {
  const auto note = [](Recorder&, Session& session) {
    const Access access(session);
    cuda_of(session).reconciler.own_arrays();
  };
  return on_success(call, note, arguments...);
}

CUresult ipc_close(auto& call, CUdeviceptr address) {
  const auto note = [&](Recorder&, Session& session) {
    cuda_of(session).shared_memory.close(Access(session), address);
  };
  return on_success(call, note, address);
}

}  // namespace gpumemtrace::preload::hooks
