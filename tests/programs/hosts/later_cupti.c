// The CUPTI that this is linked with, except that its records have the oddity that ODDITY names.
#include <cupti_activity.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { unheard_of = 4000 };

static int has(const char* oddity) {
  const char* chosen = getenv("ODDITY");
  return chosen != NULL && strcmp(chosen, oddity) == 0;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t size_bytes,
                                       CUpti_Activity** record) {
  static CUpti_Activity last;
  if (*record == &last) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  __typeof__(&cuptiActivityGetNextRecord) next = dlsym(RTLD_NEXT, __func__);
  const CUptiResult status = next(buffer, size_bytes, record);
  if (status == CUPTI_ERROR_MAX_LIMIT_REACHED) {
    if (has("incomplete")) return CUPTI_ERROR_INVALID_KIND;
    last.kind = has("record") ? (CUpti_ActivityKind)unheard_of : CUPTI_ACTIVITY_KIND_KERNEL;
    *record = &last;
    return CUPTI_SUCCESS;
  }
  if (status != CUPTI_SUCCESS || (*record)->kind != CUPTI_ACTIVITY_KIND_MEMORY2) return status;
  CUpti_ActivityMemory4* memory = (CUpti_ActivityMemory4*)*record;
  if (has("memory")) memory->memoryKind = (CUpti_ActivityMemoryKind)unheard_of;
  if (has("operation")) memory->memoryOperationType = (CUpti_ActivityMemoryOperationType)unheard_of;
  if (has("pool"))
    memory->memoryPoolConfig.memoryPoolType = (CUpti_ActivityMemoryPoolType)unheard_of;
  if (has("device")) memory->deviceId = unheard_of;
  return status;
}
