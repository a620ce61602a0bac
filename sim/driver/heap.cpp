// Address ranges in sizes that are powers of two, small ones packed into slabs.
#include "driver/heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "common/machine.h"
#include "driver/call.h"

namespace sim {
namespace {

constexpr size_t kAlignment = 512;
constexpr size_t kSlabBytes = 32 * kMiB;
constexpr size_t kHugePageBytes = 2 * kMiB;

auto& reserved_ends = *new std::map<CUdeviceptr, CUdeviceptr>;  // end to start

size_t size_class(size_t size_bytes) {
  return std::bit_width(std::max(size_bytes, kAlignment) - 1);
}

CUdeviceptr map_anonymous(CUdeviceptr hint, size_t size_bytes, int protection) {
  void* start = mmap(as_pointer(hint), size_bytes, protection,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  madvise(start, size_bytes, MADV_DONTDUMP);
  return as_address(start);
}

CUdeviceptr reserve_32_bit_addresses(size_t size_bytes) {
  for (CUdeviceptr hint = kGiB; hint + size_bytes <= 4 * kGiB; hint += kSlabBytes) {
    const CUdeviceptr start = map_anonymous(hint, size_bytes, PROT_NONE);
    if (start == hint) return reserved_ends[start + size_bytes] = start;
    munmap(as_pointer(start), size_bytes);
  }
  throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
}

}  // namespace

CUdeviceptr reserve_addresses(size_t size_bytes, size_t alignment) {
  require(size_bytes <= SIZE_MAX - alignment, CUDA_ERROR_OUT_OF_MEMORY);
  const CUdeviceptr mapped = map_anonymous(0, size_bytes + alignment, PROT_NONE);
  const CUdeviceptr start = round_up(mapped, alignment);
  if (start != mapped) munmap(as_pointer(mapped), start - mapped);
  munmap(as_pointer(start + size_bytes), mapped + alignment - start);
  return reserved_ends[start + size_bytes] = start;
}

void release_addresses(CUdeviceptr start, size_t size_bytes) {
  munmap(as_pointer(start), size_bytes);
  reserved_ends.erase(start + size_bytes);
}

bool is_device_address(CUdeviceptr address) {
  const auto range = reserved_ends.upper_bound(address);
  return range != reserved_ends.end() && range->second <= address;
}

CUdeviceptr Heap::grow(size_t size_bytes) const {
  if (type_ == Type::host) return map_anonymous(0, size_bytes, PROT_READ | PROT_WRITE);
  if (type_ == Type::device_32_bit) return reserve_32_bit_addresses(size_bytes);
  return reserve_addresses(size_bytes, kHugePageBytes);
}

CUdeviceptr Heap::take(size_t size_bytes) {
  require(size_bytes <= kMaxDeviceBytes, CUDA_ERROR_OUT_OF_MEMORY);
  std::vector<CUdeviceptr>& idle = idle_[size_class(size_bytes)];
  if (!idle.empty()) {
    const CUdeviceptr address = idle.back();
    idle.pop_back();
    return address;
  }
  const size_t range_bytes = size_t{1} << size_class(size_bytes);
  if (range_bytes >= kHugePageBytes) return grow(range_bytes);
  if (slab_end_ - slab_next_ < range_bytes) {
    slab_next_ = grow(kSlabBytes);
    slab_end_ = slab_next_ + kSlabBytes;
  }
  return std::exchange(slab_next_, slab_next_ + range_bytes);
}

void Heap::give_back(CUdeviceptr address, size_t size_bytes) {
  if (type_ == Type::host && size_bytes >= kHugePageBytes) {
    madvise(as_pointer(address), size_bytes, MADV_DONTNEED);
  }
  idle_[size_class(size_bytes)].push_back(address);
}

}  // namespace sim
