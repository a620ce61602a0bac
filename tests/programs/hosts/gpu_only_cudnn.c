// Like NVIDIA's cuDNN on the simulator, this knows its version and cannot make a handle.
#include <stddef.h>

size_t cudnnGetVersion(void) { return 91234; }
int cudnnCreate(void) { return 1001; }
