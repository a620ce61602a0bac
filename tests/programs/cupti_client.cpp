// A CUPTI client of the program's own, as torch.profiler is, that collects MEMORY2 records.
#include "cupti_client.h"

#include <cupti.h>
#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <utility>

#include "scenario.h"

#define CUPTI(name) find<decltype(name)>(library, #name)

namespace {

void* library;
std::mutex mutex;
// Never destroyed: records may arrive while the process exits.
auto& records = *new std::vector<MemoryRecord>;

void give_buffer(uint8_t** buffer, size_t* size_bytes, size_t* max_records) {
  *size_bytes = MiB;
  *buffer = static_cast<uint8_t*>(std::malloc(*size_bytes));
  *max_records = 0;
}

void read_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  const std::lock_guard lock(mutex);
  const auto next = CUPTI(cuptiActivityGetNextRecord);
  for (CUpti_Activity* record = nullptr; next(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_MEMORY2) continue;
    // These fields are at the same offsets in every layout since CUDA 11.2.
    const auto& memory = *reinterpret_cast<CUpti_ActivityMemory4*>(record);
    records.push_back({memory.memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
                       memory.memoryKind, memory.deviceId, memory.contextId, memory.bytes});
  }
  std::free(buffer);
}

}  // namespace

void load_cupti() {
  const char* path = std::getenv("GPUMEMTRACE_CUPTI_LIBRARY");
  library = open_library(path ? path : "libcupti.so.13", RTLD_GLOBAL);
}

void start_cupti() {
  load_cupti();
  CUpti_SubscriberHandle subscriber = nullptr;
  CHECK(CUPTI(cuptiSubscribe)(&subscriber, nullptr, nullptr));
  CHECK(CUPTI(cuptiActivityRegisterCallbacks)(give_buffer, read_buffer));
  CHECK(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMORY2));
}

std::vector<MemoryRecord> take_cupti_records() {
  CHECK(CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::lock_guard lock(mutex);
  return std::exchange(records, {});
}
