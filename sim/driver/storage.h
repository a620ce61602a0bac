// The contents of device memory: a sparse file in RAM, which other processes can open.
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

/// This process's storage. A block's offset in it is the block's address.
int own_storage();

/// Opens the storage that process `pid` has under the descriptor `file`.
int foreign_storage(int pid, int file);

/// Storage for memory that has no address of its own. It is never handed out twice.
Bytes fresh_storage(size_t size_bytes);

/// What was never written reads as zero, and copying it costs no RAM on the device.
void copy_bytes(Bytes to, Bytes from, size_t size_bytes);

/// Repeats the low `width_bytes` of `pattern`. Zero returns device memory's RAM to the system.
void fill_bytes(Bytes to, uint32_t pattern, size_t width_bytes, size_t size_bytes);

inline void clear_bytes(Bytes to, size_t size_bytes) { fill_bytes(to, 0, 1, size_bytes); }

}  // namespace sim
