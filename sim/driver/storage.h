// The contents of device memory: sparse files, which other processes can open.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

constexpr int kHostMemory = -1;

/// Where some bytes are: at an offset in a storage file, or at an address of the host.
struct Bytes {
  int file = kHostMemory;
  uint64_t offset = 0;

  Bytes operator+(size_t distance) const { return {file, offset + distance}; }
};

/// What was never written reads as zero, and copying it takes no room on the device.
void copy_bytes(Bytes to, Bytes from, size_t size_bytes);

/// Repeats the low `width_bytes` of `pattern`. Zero gives a file's room back to the system.
void fill_bytes(Bytes to, uint32_t pattern, size_t width_bytes, size_t size_bytes);

inline void clear_bytes(Bytes to, size_t size_bytes) { fill_bytes(to, 0, 1, size_bytes); }

/// Gives back the room of freed memory. Unlike clear_bytes it cannot fail, even on a full disk.
void forget_bytes(Bytes bytes, size_t size_bytes) noexcept;

}  // namespace sim
