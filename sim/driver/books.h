// The simulator's own accounts. tests/sim/books.py reads this layout.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/machine.h"

namespace sim {

/// Who ended the life of a block or a handle.
enum class Cause { program, context_end };

/// Counts bytes of memory, or a number of handles.
struct Tally {
  uint64_t live;
  uint64_t peak;
  uint64_t leaked;  // not freed by the program so far, whether live or reclaimed
  uint64_t additions;
  uint64_t removals;

  void add(uint64_t amount) {
    live += amount;
    peak = std::max(peak, live);
    leaked += amount;
    ++additions;
  }

  void remove(uint64_t amount, Cause cause) {
    live -= amount;
    if (cause == Cause::context_end) return;
    leaked -= amount;
    ++removals;
  }
};

struct DeviceBooks {
  Tally memory;
  uint64_t pool_reserved_bytes;
  uint64_t pool_used_bytes;
  uint64_t graph_reserved_bytes;
  uint64_t static_bytes;
  uint64_t context_bytes;
};

struct Books {
  uint64_t magic;
  uint64_t device_count;
  uint64_t invalidated_captures;
  Tally pinned, managed, registered;
  Tally contexts, streams, events, graph_execs, modules, libraries, pools, ipc_mappings;
  DeviceBooks devices[kMaxDevices];
};

/// Explains a failure on stderr.
bool open_books(size_t device_count);

Books& books();

}  // namespace sim
