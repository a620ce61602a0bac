// Once a mapped checkpoint has been copied to the device, its pages need not stay in the process.
#pragma once

#include <cstddef>

namespace sim {

/// Takes the whole pages of a range out of the process's resident set, if they all are unchanged
/// pages of a file. The program sees no difference: its next access finds them in the page cache.
void release_file_pages(const void* start, size_t size_bytes);

}  // namespace sim
