// A pool of the program's own may carve up one of its own blocks, as a sub-arena does. The inner
// blocks then count as those of a further allocator, so that the outer block becomes their segment.
#pragma once

#include <string>

#include "preload/allocators/allocator.h"

namespace gpumemtrace::preload {

// Both give the allocator to use in place of `pool`. Its name may lie in `storage`.
Allocator level_for_new_block(const Access& access, Allocator pool, uint64_t address,
                              uint64_t size_bytes, std::string& storage);
Allocator level_of_live_block(const Access& access, Allocator pool, uint64_t address,
                              std::string& storage);

}  // namespace gpumemtrace::preload
