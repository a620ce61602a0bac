// Uses the API from strict C99, with no CUDA and no library linked for it.
#include <gpumemtrace/gpumemtrace.h>
#include <stdio.h>

int main(void) {
  const int device = GPUMEMTRACE_CURRENT_DEVICE;
  gpumemtrace_measurement measurement;
  gpumemtrace_stats stats;
  const char* message = NULL;
  printf("loaded=%d\n", gpumemtrace_is_loaded());
  printf("begin=%d\n", gpumemtrace_measure_begin(&measurement, "idle", 0, device));
  printf("limit=%d\n", gpumemtrace_set_limit(4096, device));
  gpumemtrace_memory_stats(&stats, NULL, 0, device);
  printf("limit_bytes=%d\n", (int)stats.limit_bytes);
  printf("allocated=%d\n", (int)gpumemtrace_memory_allocated(device));
  printf("end=%d\n", gpumemtrace_measure_end(&measurement, &message));
  printf("has_message=%d\n", *message != '\0');
  return 0;
}
