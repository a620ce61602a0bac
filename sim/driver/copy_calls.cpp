// The many forms in which a program asks for a copy or a memset.
#include "driver/copy.h"
#include "driver/heap.h"
#include "driver/results.h"
#include "driver/stream.h"

namespace sim {
namespace {

CUdeviceptr address_of(CUdeviceptr address) { return address; }
CUdeviceptr address_of(const void* pointer) { return as_address(pointer); }

// A copy with no stream returns only when the device has done it.
void submit_copy(const CUDA_MEMCPY3D& box) {
  submit(nullptr, copy_step(box));
  note_wait();
}

void submit_copy(const CUDA_MEMCPY3D& box, CUstream stream) { submit(stream, copy_step(box)); }

// Addresses are unified, so one function serves every direction.
constexpr auto copy = [](auto to, auto from, size_t size_bytes, auto... stream) {
  submit_copy({.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
               .srcDevice = address_of(from),
               .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
               .dstDevice = address_of(to),
               .WidthInBytes = size_bytes,
               .Height = 1,
               .Depth = 1},
              stream...);
};

constexpr auto copy_peer = [](CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                              CUcontext from_context, auto... size_and_stream) {
  get_context(to_context);
  get_context(from_context);
  copy(to, from, size_and_stream...);
};

// Takes the requests of two and of three dimensions, in either ABI.
constexpr auto copy_rows = [](const auto* request, auto... stream) {
  const auto& r = deref(request);
  CUDA_MEMCPY3D box{.srcXInBytes = r.srcXInBytes,
                    .srcY = r.srcY,
                    .srcMemoryType = r.srcMemoryType,
                    .srcHost = r.srcHost,
                    .srcDevice = r.srcDevice,
                    .srcArray = r.srcArray,
                    .srcPitch = r.srcPitch,
                    .dstXInBytes = r.dstXInBytes,
                    .dstY = r.dstY,
                    .dstMemoryType = r.dstMemoryType,
                    .dstHost = r.dstHost,
                    .dstDevice = r.dstDevice,
                    .dstArray = r.dstArray,
                    .dstPitch = r.dstPitch,
                    .WidthInBytes = r.WidthInBytes,
                    .Height = r.Height,
                    .Depth = 1};
  if constexpr (requires { r.Depth; }) {
    box.srcZ = r.srcZ;
    box.srcHeight = r.srcHeight;
    box.dstZ = r.dstZ;
    box.dstHeight = r.dstHeight;
    box.Depth = r.Depth;
  }
  submit_copy(box, stream...);
};

// A batch's attributes are hints about order and place.
void copy_batch(const CUdeviceptr* targets, const CUdeviceptr* sources, const size_t* sizes,
                size_t count, CUmemcpyAttributes*, size_t*, size_t, CUstream stream) {
  require(targets != nullptr && sources != nullptr && sizes != nullptr);
  for (size_t i = 0; i < count; ++i) copy(targets[i], sources[i], sizes[i], stream);
}

void copy_batch_with_index(const CUdeviceptr* targets, const CUdeviceptr* sources,
                           const size_t* sizes, size_t count, CUmemcpyAttributes*, size_t*, size_t,
                           size_t* failed_index, CUstream stream) {
  set_if_given(failed_index, SIZE_MAX);
  copy_batch(targets, sources, sizes, count, nullptr, nullptr, 0, stream);
}

// The type of `pattern` gives the width of an element.
constexpr auto fill_2d = [](CUdeviceptr to, size_t pitch_bytes, auto pattern, size_t count,
                            size_t height, CUstream stream = nullptr) {
  submit(stream, fill_step({to, pitch_bytes, pattern, sizeof(pattern), count, height}));
};

constexpr auto fill = [](CUdeviceptr to, auto pattern, size_t count, CUstream stream = nullptr) {
  fill_2d(to, 0, pattern, count, 1, stream);
};

constexpr auto write_value = [](CUstream stream, CUdeviceptr to, auto value, unsigned /*flags*/) {
  require(to % sizeof(value) == 0);
  submit(stream, {CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                  [=] { copy_now(to, as_address(&value), sizeof(value)); }});
};

}  // namespace
}  // namespace sim

// Exports a function's 32-bit form, which dates from `old_version`, and its present two forms.
#define SIM_EXPORT_BOTH_WIDTHS(name, old_version, twin, arity, implementation) \
  SIM_EXPORT(name, , old_version, arity, sim::implementation);                 \
  SIM_EXPORT_TWINS(name, _v2, twin, 3020, arity, sim::implementation)

SIM_EXPORT_TWINS(cuMemcpy, , _ptds, 4000, 3, sim::copy);
SIM_EXPORT_TWINS(cuMemcpyAsync, , _ptsz, 4000, 4, sim::copy);
SIM_EXPORT_TWINS(cuMemcpyPeer, , _ptds, 4000, 5, sim::copy_peer);
SIM_EXPORT_TWINS(cuMemcpyPeerAsync, , _ptsz, 4000, 6, sim::copy_peer);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyHtoD, 2000, _ptds, 3, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyDtoH, 2000, _ptds, 3, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyDtoD, 2000, _ptds, 3, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyHtoDAsync, 2000, _ptsz, 4, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyDtoHAsync, 2000, _ptsz, 4, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpyDtoDAsync, 3000, _ptsz, 4, copy);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2D, 2000, _ptds, 1, copy_rows);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2DUnaligned, 2000, _ptds, 1, copy_rows);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2DAsync, 2000, _ptsz, 2, copy_rows);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy3D, 2000, _ptds, 1, copy_rows);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy3DAsync, 2000, _ptsz, 2, copy_rows);
SIM_EXPORT_TWINS(cuMemcpy3DPeer, , _ptds, 4000, 1, sim::copy_rows);
SIM_EXPORT_TWINS(cuMemcpy3DPeerAsync, , _ptsz, 4000, 2, sim::copy_rows);
SIM_EXPORT_TWINS(cuMemcpyBatchAsync, , _ptsz, 12080, 9, sim::copy_batch_with_index);
SIM_EXPORT_TWINS(cuMemcpyBatchAsync, _v2, _ptsz, 13000, 8, sim::copy_batch);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD8, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD16, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD32, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD2D8, 2000, _ptds, 5, fill_2d);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD2D16, 2000, _ptds, 5, fill_2d);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD2D32, 2000, _ptds, 5, fill_2d);
SIM_EXPORT_TWINS(cuMemsetD8Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD16Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD32Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD2D8Async, , _ptsz, 3020, 6, sim::fill_2d);
SIM_EXPORT_TWINS(cuMemsetD2D16Async, , _ptsz, 3020, 6, sim::fill_2d);
SIM_EXPORT_TWINS(cuMemsetD2D32Async, , _ptsz, 3020, 6, sim::fill_2d);
SIM_EXPORT_TWINS(cuStreamWriteValue32, , _ptsz, 8000, 4, sim::write_value);
SIM_EXPORT_TWINS(cuStreamWriteValue32, _v2, _ptsz, 11070, 4, sim::write_value);
SIM_EXPORT_TWINS(cuStreamWriteValue64, , _ptsz, 9000, 4, sim::write_value);
SIM_EXPORT_TWINS(cuStreamWriteValue64, _v2, _ptsz, 11070, 4, sim::write_value);
