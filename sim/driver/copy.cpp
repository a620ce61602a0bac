// Copies and memsets, which check their ranges and move real bytes.
#include "driver/copy.h"

#include <utility>

#include "driver/allocation.h"
#include "driver/array.h"
#include "driver/results.h"

namespace sim {
namespace {

struct Piece {
  Bytes bytes;
  size_t size_bytes;
  Allocation* block = nullptr;  // null in memory that CUDA does not know

  bool is_on_device() const { return block != nullptr && block->place != Place::pinned; }
  bool is_whole_block() const { return block != nullptr && size_bytes == block->size_bytes; }
};

// The part of a range that lies in one allocation. Only virtual memory lets a range span several.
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

void fill_now(CUdeviceptr to, uint32_t pattern, size_t width_bytes, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    require(allocation_holding(to + done) != nullptr);
    const Piece target = first_piece(to + done, size_bytes - done, pattern != 0);
    fill_bytes(target.bytes, pattern, width_bytes, target.size_bytes);
    if (target.is_whole_block()) note_filled(*target.block);
    done += target.size_bytes;
  }
}

// One end of a copy, with its address moved to the corner of the box that is copied.
Rows corner(Rows rows, const CUDA_MEMCPY3D& box, size_t x_bytes, size_t y, size_t z) {
  require(box.Height <= 1 || box.WidthInBytes <= rows.pitch_bytes);
  require(box.Depth <= 1 || y + box.Height <= rows.height);
  rows.address += (z * rows.height + y) * rows.pitch_bytes + x_bytes;
  return rows;
}

Rows rows_in(CUmemorytype type, const void* host, Rows linear, CUarray array) {
  if (type == CU_MEMORYTYPE_HOST) linear.address = as_address(host);
  return type == CU_MEMORYTYPE_ARRAY ? rows_of(array) : linear;
}

void copy_box(const Rows& to, const Rows& from, size_t width_bytes, size_t height, size_t depth) {
  // Rows and slices with no gaps between them are copied as one run, which may fill a whole block.
  if (to.pitch_bytes == width_bytes && from.pitch_bytes == width_bytes) {
    if (to.height == height && from.height == height) height *= std::exchange(depth, 1);
    width_bytes *= std::exchange(height, 1);
  }
  for (size_t z = 0; z < depth; ++z) {
    for (size_t y = 0; y < height; ++y) {
      copy_now(to.address + (z * to.height + y) * to.pitch_bytes,
               from.address + (z * from.height + y) * from.pitch_bytes, width_bytes);
    }
  }
}

}  // namespace

void copy_now(CUdeviceptr to, CUdeviceptr from, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    const Piece source = first_piece(from + done, size_bytes - done, false);
    const Piece target = first_piece(to + done, source.size_bytes, true);
    copy_bytes(target.bytes, source.bytes, target.size_bytes);
    if (target.is_whole_block() && target.block != source.block) note_filled(*target.block);
    if (source.is_on_device() && target.is_on_device()) {
      note_copied(*target.block, *source.block);
    } else if (source.is_on_device()) {
      note_read(*source.block, target.bytes, target.size_bytes, target.block != nullptr);
    }
    done += target.size_bytes;
  }
}

Step copy_step(const CUDA_MEMCPY3D& request) {
  const auto& r = request;
  const Rows from = corner(
      rows_in(r.srcMemoryType, r.srcHost, {r.srcDevice, r.srcPitch, r.srcHeight}, r.srcArray), r,
      r.srcXInBytes, r.srcY, r.srcZ);
  const Rows to = corner(
      rows_in(r.dstMemoryType, r.dstHost, {r.dstDevice, r.dstPitch, r.dstHeight}, r.dstArray), r,
      r.dstXInBytes, r.dstY, r.dstZ);
  return {.type = CU_GRAPH_NODE_TYPE_MEMCPY,
          .action = [=, width_bytes = r.WidthInBytes, height = r.Height,
                     depth = r.Depth] { copy_box(to, from, width_bytes, height, depth); },
          .parameters = request};
}

Step fill_step(const CUDA_MEMSET_NODE_PARAMS& request) {
  const size_t element_bytes = request.elementSize;
  require(element_bytes == 1 || element_bytes == 2 || element_bytes == 4);
  require(request.dst % element_bytes == 0 && request.width <= kMaxDeviceBytes);
  const auto fill = [=] {
    size_t row_bytes = request.width * element_bytes;
    size_t height = request.height;
    if (request.pitch == row_bytes) row_bytes *= std::exchange(height, 1);
    for (size_t y = 0; y < height; ++y) {
      fill_now(request.dst + y * request.pitch, request.value, element_bytes, row_bytes);
    }
  };
  return {.type = CU_GRAPH_NODE_TYPE_MEMSET, .action = fill, .parameters = request};
}

}  // namespace sim

// A copy for the code in sim/python, which needs no context and belongs to no stream or capture.
extern "C" CUresult gpumemtrace_sim_copy(CUdeviceptr to, CUdeviceptr from, size_t size_bytes) {
  return sim::run_call(false, [&] { sim::copy_now(to, from, size_bytes); });
}
