// Copies and memsets, which check their ranges and move real bytes.
#include "driver/allocation.h"
#include "driver/array.h"
#include "driver/results.h"
#include "driver/stream.h"

namespace sim {
namespace {

struct Piece {
  Bytes bytes;
  size_t size_bytes;
  Allocation* block = nullptr;  // null in memory that CUDA does not know

  bool is_on_device() const { return block != nullptr && block->place != Place::pinned; }
  bool is_whole_block() const { return block != nullptr && size_bytes == block->size_bytes; }
};

// The part of a range that lies in one allocation. Only mappings of virtual memory join up.
Piece first_piece(CUdeviceptr address, size_t size_bytes, bool writing) {
  Allocation* block = allocation_holding(address);
  if (block == nullptr) {
    require(address != 0 && !is_device_address(address));
    return {{kHostMemory, address}, size_bytes};
  }
  const size_t offset = address - block->address;
  const size_t room_bytes = block->size_bytes - offset;
  require(size_bytes <= room_bytes || block->origin == Origin::mapping);
  require(block->origin != Origin::mapping || block->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
  block->written |= writing;
  return {block->bytes + offset, std::min(size_bytes, room_bytes), block};
}

void copy_now(CUdeviceptr to, CUdeviceptr from, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    const Piece source = first_piece(from + done, size_bytes - done, false);
    const Piece target = first_piece(to + done, source.size_bytes, true);
    copy_bytes(target.bytes, source.bytes, target.size_bytes);
    if (target.is_whole_block() && target.block != source.block) note_filled(*target.block);
    if (source.is_on_device() && target.is_on_device()) {
      note_copied(*target.block, *source.block);
    } else if (source.is_on_device()) {
      note_read(*source.block, target.bytes, target.size_bytes);
    }
    done += target.size_bytes;
  }
}

CUdeviceptr address_of(CUdeviceptr address) { return address; }
CUdeviceptr address_of(const void* pointer) { return as_address(pointer); }

// Addresses are unified, so one function serves every direction.
constexpr auto copy = [](auto to, auto from, size_t size_bytes, CUstream stream = nullptr) {
  submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY,
         [=] { copy_now(address_of(to), address_of(from), size_bytes); });
};

constexpr auto copy_peer = [](CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                              CUcontext from_context, auto... size_and_stream) {
  get_context(to_context);
  get_context(from_context);
  copy(to, from, size_and_stream...);
};

Rows corner(CUmemorytype type, const void* host, Rows device, CUarray array, size_t x_bytes,
            size_t y) {
  Rows rows = type == CU_MEMORYTYPE_ARRAY ? rows_of(array) : device;
  if (type == CU_MEMORYTYPE_HOST) rows.address = as_address(host);
  rows.address += y * rows.pitch_bytes + x_bytes;
  return rows;
}

constexpr auto copy_2d = [](const auto* request, CUstream stream = nullptr) {
  const auto& r = deref(request);
  const Rows from = corner(r.srcMemoryType, r.srcHost, {r.srcDevice, r.srcPitch}, r.srcArray,
                           r.srcXInBytes, r.srcY);
  const Rows to = corner(r.dstMemoryType, r.dstHost, {r.dstDevice, r.dstPitch}, r.dstArray,
                         r.dstXInBytes, r.dstY);
  const size_t width_bytes = r.WidthInBytes;
  require(r.Height <= 1 || width_bytes <= std::min(from.pitch_bytes, to.pitch_bytes));
  submit(stream, CU_GRAPH_NODE_TYPE_MEMCPY, [from, to, width_bytes, height = r.Height] {
    for (size_t y = 0; y < height; ++y) {
      copy_now(to.address + y * to.pitch_bytes, from.address + y * from.pitch_bytes, width_bytes);
    }
  });
};

void fill_now(CUdeviceptr to, uint32_t pattern, size_t width_bytes, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    require(allocation_holding(to + done) != nullptr);
    const Piece target = first_piece(to + done, size_bytes - done, pattern != 0);
    fill_bytes(target.bytes, pattern, width_bytes, target.size_bytes);
    if (target.is_whole_block()) note_filled(*target.block);
    done += target.size_bytes;
  }
}

// The type of `pattern` gives the width of an element.
constexpr auto fill_2d = [](CUdeviceptr to, size_t pitch_bytes, auto pattern, size_t count,
                            size_t height, CUstream stream = nullptr) {
  require(to % sizeof(pattern) == 0 && count <= kMaxDeviceBytes);
  submit(stream, CU_GRAPH_NODE_TYPE_MEMSET, [=] {
    for (size_t y = 0; y < height; ++y) {
      fill_now(to + y * pitch_bytes, pattern, sizeof(pattern), count * sizeof(pattern));
    }
  });
};

constexpr auto fill = [](CUdeviceptr to, auto pattern, size_t count, CUstream stream = nullptr) {
  fill_2d(to, 0, pattern, count, 1, stream);
};

}  // namespace
}  // namespace sim

// A copy for the code in sim/python, which needs no context and belongs to no stream or capture.
extern "C" CUresult gpumemtrace_sim_copy(CUdeviceptr to, CUdeviceptr from, size_t size_bytes) {
  return sim::run_call(false, [&] { sim::copy_now(to, from, size_bytes); });
}

// A function that has a 32-bit ABI, from `old_version`, and the present one with its twin.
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
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2D, 2000, _ptds, 1, copy_2d);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2DUnaligned, 2000, _ptds, 1, copy_2d);
SIM_EXPORT_BOTH_WIDTHS(cuMemcpy2DAsync, 2000, _ptsz, 2, copy_2d);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD8, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD16, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD32, 2000, _ptds, 3, fill);
SIM_EXPORT_BOTH_WIDTHS(cuMemsetD2D8, 2000, _ptds, 5, fill_2d);
SIM_EXPORT_TWINS(cuMemsetD8Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD16Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD32Async, , _ptsz, 3020, 4, sim::fill);
SIM_EXPORT_TWINS(cuMemsetD2D8Async, , _ptsz, 3020, 6, sim::fill_2d);
