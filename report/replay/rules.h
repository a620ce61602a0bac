// Where the releases of PyTorch differ, or the allocator acts on something that a trace may lack.
#pragma once

#include <cstdint>

namespace gpumemtrace::report::caching {

// Whether a request came during the capture of a graph, when the cache does not empty itself. A
// trace that does not state the release leaves that open.
enum class Capture : uint8_t {
  no,
  beside_a_pool,  // A MemPool may have been in use, which before 2.13 counts for every request.
  maybe,          // The request's pool is private, or may be.
  yes,
};

struct Rules {
  // Which of two free blocks of one size is taken. The first three go by the block's segment.
  enum class Ties : uint8_t { oldest, newest, lowest, oldest_block };
  Ties ties = Ties::oldest;
  // Expandable segments are tried from the lowest address up, and the driver chooses the addresses.
  bool new_ranges_are_lower = true;
  bool reserves_in_vain = false;  // A request that no expandable segment can hold still makes one.
  bool collects_in_capture = false;
  Capture captured_from = Capture::yes;  // The least that is taken for a capture.

  bool operator==(const Rules&) const = default;
};

}  // namespace gpumemtrace::report::caching
