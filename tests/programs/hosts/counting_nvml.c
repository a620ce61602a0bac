// An NVML that says when it is started and stopped, and finds 100 MiB more in use at each reading.
#include <stdint.h>
#include <stdio.h>

static uint64_t used_bytes;

int nvmlInitWithFlags(unsigned flags) { return printf("nvml started with %u\n", flags) < 0; }
int nvmlShutdown(void) { return puts("nvml stopped") < 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  *device = uuid;
  return 0;
}

int nvmlDeviceGetMemoryInfo(const void* device, uint64_t memory[3]) {
  memory[2] = used_bytes += 100 << 20;
  return device == NULL;
}
