// A plug-in that reaches the runtime which it was linked with by a tail call.
#include <cuda_runtime_api.h>

int free_nothing(void) { return (int)cudaFree(0); }
