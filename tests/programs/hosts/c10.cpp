// Stands in for libc10, and counts the calls that reach it.
#include "c10.h"

#include <atomic>

namespace c10 {

static std::atomic<uint64_t> received;

void reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, Device) { ++received; }
void reportOutOfMemoryToProfiler(int64_t, size_t, size_t, Device) { ++received; }
uint64_t reports_received() { return received; }

}  // namespace c10
