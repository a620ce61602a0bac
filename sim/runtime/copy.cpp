// Copies and memsets. Addresses are unified, so a copy's direction is not needed.
#include <cuda_runtime_api.h>

#include "runtime/call.h"
#include "runtime/program.h"

namespace cudart {
namespace {

// Each of these is synchronous with no `stream`, and stream-ordered with one.
template <class Synchronous, class Ordered, class... Stream>
const auto& choose(const Synchronous& synchronous, const Ordered& ordered, Stream...) {
  if constexpr (sizeof...(Stream) == 0) {
    return synchronous;
  } else {
    return ordered;
  }
}

constexpr auto copy = [](void* to, const void* from, size_t size_bytes, cudaMemcpyKind kind,
                         auto... stream) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  const Driver& api = in_context();
  choose(api.cuMemcpy, api.cuMemcpyAsync, stream...)(to, from, size_bytes, stream...);
};

constexpr auto copy_peer = [](void* to, int to_device, const void* from, int from_device,
                              size_t size_bytes, auto... stream) {
  primary_context(to_device);
  primary_context(from_device);
  copy(to, from, size_bytes, cudaMemcpyDefault, stream...);
};

char* in_symbol(const void* symbol, size_t offset_bytes, size_t size_bytes) {
  const Symbol found = find_symbol(symbol);
  require(size_bytes <= found.size_bytes && offset_bytes <= found.size_bytes - size_bytes);
  return found.address + offset_bytes;
}

constexpr auto copy_to_symbol = [](const void* symbol, const void* from, size_t size_bytes,
                                   size_t offset_bytes, auto... rest) {
  copy(in_symbol(symbol, offset_bytes, size_bytes), from, size_bytes, rest...);
};

constexpr auto copy_from_symbol = [](void* to, const void* symbol, size_t size_bytes,
                                     size_t offset_bytes, auto... rest) {
  copy(to, in_symbol(symbol, offset_bytes, size_bytes), size_bytes, rest...);
};

// One end of a two-dimensional copy: linear memory, or a corner in an array.
struct End {
  const void* pointer;
  size_t pitch_bytes;
  cudaArray_const_t array = nullptr;
  size_t x_bytes = 0;
  size_t y = 0;

  CUmemorytype type() const {
    return array != nullptr ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED;
  }
};

template <class... Stream>
void copy_rows(const End& to, const End& from, size_t width_bytes, size_t height, cudaMemcpyKind,
               Stream... stream) {
  const CUDA_MEMCPY2D request{.srcXInBytes = from.x_bytes,
                              .srcY = from.y,
                              .srcMemoryType = from.type(),
                              .srcDevice = convert<CUdeviceptr>(from.pointer),
                              .srcArray = convert<CUarray>(from.array),
                              .srcPitch = from.pitch_bytes,
                              .dstXInBytes = to.x_bytes,
                              .dstY = to.y,
                              .dstMemoryType = to.type(),
                              .dstDevice = convert<CUdeviceptr>(to.pointer),
                              .dstArray = convert<CUarray>(to.array),
                              .dstPitch = to.pitch_bytes,
                              .WidthInBytes = width_bytes,
                              .Height = height};
  const Driver& api = in_context();
  choose(api.cuMemcpy2DUnaligned, api.cuMemcpy2DAsync, stream...)(&request, stream...);
}

constexpr auto copy_2d = [](void* to, size_t to_pitch_bytes, const void* from,
                            size_t from_pitch_bytes, auto... rest) {
  copy_rows({to, to_pitch_bytes}, {from, from_pitch_bytes}, rest...);
};

constexpr auto copy_to_array = [](cudaArray_t to, size_t x_bytes, size_t y, const void* from,
                                  size_t pitch_bytes, auto... rest) {
  copy_rows({nullptr, 0, to, x_bytes, y}, {from, pitch_bytes}, rest...);
};

constexpr auto copy_from_array = [](void* to, size_t pitch_bytes, cudaArray_const_t from,
                                    size_t x_bytes, size_t y, auto... rest) {
  copy_rows({to, pitch_bytes}, {nullptr, 0, from, x_bytes, y}, rest...);
};

}  // namespace
}  // namespace cudart

using namespace cudart;
SIM_EXPORT_TWINS(cudaMemcpy, _ptds, 4, copy);
SIM_EXPORT_TWINS(cudaMemcpyAsync, _ptsz, 5, copy);
SIM_EXPORT(cudaMemcpyPeer, 5, copy_peer);
SIM_EXPORT(cudaMemcpyPeerAsync, 6, copy_peer);
SIM_EXPORT_TWINS(cudaMemcpyToSymbol, _ptds, 5, copy_to_symbol);
SIM_EXPORT_TWINS(cudaMemcpyToSymbolAsync, _ptsz, 6, copy_to_symbol);
SIM_EXPORT_TWINS(cudaMemcpyFromSymbol, _ptds, 5, copy_from_symbol);
SIM_EXPORT_TWINS(cudaMemcpyFromSymbolAsync, _ptsz, 6, copy_from_symbol);
SIM_EXPORT_TWINS(cudaMemcpy2D, _ptds, 7, copy_2d);
SIM_EXPORT_TWINS(cudaMemcpy2DAsync, _ptsz, 8, copy_2d);
SIM_EXPORT_TWINS(cudaMemcpy2DToArray, _ptds, 8, copy_to_array);
SIM_EXPORT_TWINS(cudaMemcpy2DToArrayAsync, _ptsz, 9, copy_to_array);
SIM_EXPORT_TWINS(cudaMemcpy2DFromArray, _ptds, 8, copy_from_array);
SIM_EXPORT_TWINS(cudaMemcpy2DFromArrayAsync, _ptsz, 9, copy_from_array);
SIM_EXPORT_TWINS(cudaMemset, _ptds, 3, in_context().cuMemsetD8);
SIM_EXPORT_TWINS(cudaMemsetAsync, _ptsz, 4, in_context().cuMemsetD8Async);
SIM_EXPORT_TWINS(cudaMemset2D, _ptds, 5, in_context().cuMemsetD2D8);
SIM_EXPORT_TWINS(cudaMemset2DAsync, _ptsz, 6, in_context().cuMemsetD2D8Async);
