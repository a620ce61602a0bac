// Which file holds a block's contents: one in RAM for small blocks, and one on disk for large ones.
#pragma once

#include "driver/storage.h"

namespace sim {

/// A freed range keeps its contents, and is the first to be reused for a similar size.
Bytes take_storage(size_t size_bytes);
void give_back_storage(Bytes bytes, size_t size_bytes);

/// Zeros in RAM, which the host may map. They are never handed out twice.
Bytes mappable_storage(size_t size_bytes);

/// Opens the storage that process `pid` has under the descriptor `file`.
int foreign_storage(int pid, int file);

/// Fails the call after a write has failed with `error`, and explains that on stderr, once.
[[noreturn]] void fail_to_store(int file, int error);

}  // namespace sim
