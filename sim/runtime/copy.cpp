// Copies and memsets. Addresses are unified, so a copy's direction is not needed.
#include "runtime/copy.h"

#include <cuda_runtime_api.h>

#include <algorithm>

#include "runtime/array.h"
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

void copy_between_arrays(cudaArray_t to, size_t to_x_bytes, size_t to_y, cudaArray_const_t from,
                         size_t from_x_bytes, size_t from_y, size_t width_bytes, size_t height,
                         cudaMemcpyKind kind) {
  copy_rows({nullptr, 0, to, to_x_bytes, to_y}, {nullptr, 0, from, from_x_bytes, from_y},
            width_bytes, height, kind);
}

// The older copies take an array as one run of bytes, which goes on from row to row.
template <bool kToArray, class... Stream>
void copy_run(cudaArray_const_t array, size_t x_bytes, size_t y, const void* pointer,
              size_t size_bytes, cudaMemcpyKind kind, Stream... stream) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  in_context().cuArray3DGetDescriptor(&shape, array);
  const size_t row_bytes = shape.Width * element_bytes(array);
  require(x_bytes < row_bytes);
  for (size_t done = 0; done < size_bytes; x_bytes = 0, ++y) {
    const size_t width_bytes = std::min(size_bytes - done, row_bytes - x_bytes);
    const End row{nullptr, 0, array, x_bytes, y};
    const End linear{static_cast<const char*>(pointer) + done, width_bytes};
    copy_rows(kToArray ? row : linear, kToArray ? linear : row, width_bytes, 1, kind, stream...);
    done += width_bytes;
  }
}

constexpr auto copy_run_to_array = [](auto... all) { copy_run<true>(all...); };
constexpr auto copy_run_from_array = [](void* to, auto from, size_t x_bytes, size_t y,
                                        auto... rest) {
  copy_run<false>(from, x_bytes, y, to, rest...);
};

constexpr auto copy_3d = [](const cudaMemcpy3DParms* request, auto... stream) {
  const CUDA_MEMCPY3D box = driver_copy(deref(request));
  const Driver& api = in_context();
  choose(api.cuMemcpy3D, api.cuMemcpy3DAsync, stream...)(&box, stream...);
};

constexpr auto copy_3d_peer = [](const cudaMemcpy3DPeerParms* request, auto... stream) {
  const auto& r = deref(request);
  primary_context(r.dstDevice);
  primary_context(r.srcDevice);
  const cudaMemcpy3DParms plain{r.srcArray, r.srcPos, r.srcPtr, r.dstArray,
                                r.dstPos,   r.dstPtr, r.extent, cudaMemcpyDefault};
  copy_3d(&plain, stream...);
};

constexpr auto fill_3d = [](cudaPitchedPtr to, int value, cudaExtent extent, auto... stream) {
  const Driver& api = in_context();
  const bool is_one_run = extent.height == to.ysize;  // the slices' rows follow each other
  const size_t height = is_one_run ? extent.height * extent.depth : extent.height;
  for (size_t z = 0; z < (is_one_run ? 1 : extent.depth); ++z) {
    choose(api.cuMemsetD2D8, api.cuMemsetD2D8Async, stream...)(
        static_cast<char*>(to.ptr) + z * to.ysize * to.pitch, to.pitch, value, extent.width, height,
        stream...);
  }
};

cudaPitchedPtr pitched(CUmemorytype type, const void* host, CUdeviceptr device, size_t pitch_bytes,
                       size_t height) {
  if (type == CU_MEMORYTYPE_ARRAY) return {};
  void* pointer = type == CU_MEMORYTYPE_HOST ? const_cast<void*>(host) : convert<void*>(device);
  return {pointer, pitch_bytes, pitch_bytes, height};
}

}  // namespace

char* in_symbol(const void* symbol, size_t offset_bytes, size_t size_bytes) {
  const Symbol found = find_symbol(symbol);
  require(size_bytes <= found.size_bytes && offset_bytes <= found.size_bytes - size_bytes);
  return found.address + offset_bytes;
}

CUDA_MEMCPY3D driver_copy(const cudaMemcpy3DParms& request) {
  const auto& r = request;
  require(r.kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  require((r.srcArray == nullptr || r.srcPtr.ptr == nullptr) &&
          (r.dstArray == nullptr || r.dstPtr.ptr == nullptr));
  const size_t from_bytes = element_bytes(r.srcArray);
  const size_t to_bytes = element_bytes(r.dstArray);
  require(r.srcArray == nullptr || r.dstArray == nullptr || from_bytes == to_bytes);
  return {.srcXInBytes = r.srcPos.x * from_bytes,
          .srcY = r.srcPos.y,
          .srcZ = r.srcPos.z,
          .srcMemoryType = End{.array = r.srcArray}.type(),
          .srcDevice = convert<CUdeviceptr>(r.srcPtr.ptr),
          .srcArray = convert<CUarray>(r.srcArray),
          .srcPitch = r.srcPtr.pitch,
          .srcHeight = r.srcPtr.ysize,
          .dstXInBytes = r.dstPos.x * to_bytes,
          .dstY = r.dstPos.y,
          .dstZ = r.dstPos.z,
          .dstMemoryType = End{.array = r.dstArray}.type(),
          .dstDevice = convert<CUdeviceptr>(r.dstPtr.ptr),
          .dstArray = convert<CUarray>(r.dstArray),
          .dstPitch = r.dstPtr.pitch,
          .dstHeight = r.dstPtr.ysize,
          .WidthInBytes = r.extent.width * std::max(from_bytes, to_bytes),
          .Height = r.extent.height,
          .Depth = r.extent.depth};
}

cudaMemcpy3DParms runtime_copy(const CUDA_MEMCPY3D& request) {
  const auto& r = request;
  auto* from = convert<cudaArray_t>(r.srcMemoryType == CU_MEMORYTYPE_ARRAY ? r.srcArray : nullptr);
  auto* to = convert<cudaArray_t>(r.dstMemoryType == CU_MEMORYTYPE_ARRAY ? r.dstArray : nullptr);
  const size_t from_bytes = element_bytes(from);
  const size_t to_bytes = element_bytes(to);
  return {from,
          {r.srcXInBytes / from_bytes, r.srcY, r.srcZ},
          pitched(r.srcMemoryType, r.srcHost, r.srcDevice, r.srcPitch, r.srcHeight),
          to,
          {r.dstXInBytes / to_bytes, r.dstY, r.dstZ},
          pitched(r.dstMemoryType, r.dstHost, r.dstDevice, r.dstPitch, r.dstHeight),
          {r.WidthInBytes / std::max(from_bytes, to_bytes), r.Height, r.Depth},
          cudaMemcpyDefault};
}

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
SIM_EXPORT_TWINS(cudaMemcpy2DArrayToArray, _ptds, 9, copy_between_arrays);
SIM_EXPORT_TWINS(cudaMemcpyToArray, _ptds, 6, copy_run_to_array);
SIM_EXPORT_TWINS(cudaMemcpyToArrayAsync, _ptsz, 7, copy_run_to_array);
SIM_EXPORT_TWINS(cudaMemcpyFromArray, _ptds, 6, copy_run_from_array);
SIM_EXPORT_TWINS(cudaMemcpyFromArrayAsync, _ptsz, 7, copy_run_from_array);
SIM_EXPORT_TWINS(cudaMemcpy3D, _ptds, 1, copy_3d);
SIM_EXPORT_TWINS(cudaMemcpy3DAsync, _ptsz, 2, copy_3d);
SIM_EXPORT_TWINS(cudaMemcpy3DPeer, _ptds, 1, copy_3d_peer);
SIM_EXPORT_TWINS(cudaMemcpy3DPeerAsync, _ptsz, 2, copy_3d_peer);
SIM_EXPORT_TWINS(cudaMemset, _ptds, 3, in_context().cuMemsetD8);
SIM_EXPORT_TWINS(cudaMemsetAsync, _ptsz, 4, in_context().cuMemsetD8Async);
SIM_EXPORT_TWINS(cudaMemset2D, _ptds, 5, in_context().cuMemsetD2D8);
SIM_EXPORT_TWINS(cudaMemset2DAsync, _ptsz, 6, in_context().cuMemsetD2D8Async);
SIM_EXPORT_TWINS(cudaMemset3D, _ptds, 3, fill_3d);
SIM_EXPORT_TWINS(cudaMemset3DAsync, _ptsz, 4, fill_3d);
