// Where the releases of PyTorch differ, or the allocator acts on something that a trace may lack.
#pragma once

#include <cstdint>

namespace gpumemtrace::report::caching {

struct Rules {
  // Which of two free blocks of one size is taken. The first three go by the block's segment.
  enum class Ties : uint8_t { oldest, newest, lowest, oldest_block };
  Ties ties = Ties::oldest;
  // Expandable segments are tried from the lowest address up, and the driver chooses the addresses.
  bool new_ranges_are_lower = true;
  bool reserves_in_vain = false;  // A request that no expandable segment can hold still makes one.
  bool collects_in_capture = false;
  bool doubts_are_captures = true;  // See Capture::maybe.

  bool operator==(const Rules&) const = default;
};

// Whether a request came during the capture of a graph, when the cache does not empty itself.
// A trace that does not state the release leaves that open for each request in a private pool.
enum class Capture : uint8_t { no, yes, maybe };

}  // namespace gpumemtrace::report::caching
