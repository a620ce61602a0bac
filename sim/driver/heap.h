// Hands out address ranges. A freed range is the first to be reused for a similar size.
#pragma once

#include <array>
#include <vector>

#include "common/cuda_abi.h"

namespace sim {

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

inline void* as_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr as_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

/// Address space that faults when the host touches it.
CUdeviceptr reserve_addresses(size_t size_bytes, size_t alignment);
void release_addresses(CUdeviceptr start, size_t size_bytes);

/// Whether `address` is in such space, allocated or not.
bool is_device_address(CUdeviceptr address);

class Heap {
 public:
  enum class Type { device, device_32_bit, host };

  explicit Heap(Type type) : type_{type} {}

  CUdeviceptr take(size_t size_bytes);
  void give_back(CUdeviceptr address, size_t size_bytes);

 private:
  CUdeviceptr grow(size_t size_bytes) const;

  Type type_;
  CUdeviceptr slab_next_ = 0;
  CUdeviceptr slab_end_ = 0;
  std::array<std::vector<CUdeviceptr>, 64> idle_;  // by the logarithm of the size
};

}  // namespace sim
