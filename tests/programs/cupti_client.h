// A CUPTI client of the program's own, as torch.profiler is, that collects MEMORY2 records.
#pragma once

#include <cstdint>
#include <vector>

struct MemoryRecord {
  bool release;
  uint32_t kind;
  uint32_t device;
  uint32_t context;
  uint64_t size_bytes;
};

// Loads the library that GPUMEMTRACE_CUPTI_LIBRARY names, or else libcupti.so.13.
void load_cupti();
// Subscribes and enables the records. Ends the program if the one slot is taken.
void start_cupti();
// Flushes, and returns what has arrived since the last call.
std::vector<MemoryRecord> take_cupti_records();
