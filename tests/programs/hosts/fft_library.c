// A cuFFT whose plans each hold 1 MiB, with the functions that PyTorch calls. It computes nothing.
#include <cuda.h>

static CUdeviceptr plans[64];
static int last_plan;

int cufftCreate(int* plan) {
  *plan = ++last_plan;
  return last_plan >= 64;
}

#define UNUSED __attribute__((unused))

int cufftXtMakePlanMany(int plan, UNUSED int rank, UNUSED void* sizes, UNUSED void* input_shape,
                        UNUSED long input_stride, UNUSED long input_distance, UNUSED int input_type,
                        UNUSED void* output_shape, UNUSED long output_stride,
                        UNUSED long output_distance, UNUSED int output_type, UNUSED long batch,
                        size_t* workspace_bytes) {
  *workspace_bytes = 0;
  return cuMemAlloc(&plans[plan], 1 << 20) != CUDA_SUCCESS;
}

int cufftSetAutoAllocation(int plan) { return plan == 0; }
int cufftSetStream(int plan) { return plan == 0; }
int cufftSetWorkArea(int plan) { return plan == 0; }
int cufftXtExec(int plan) { return plan == 0; }

// PyTorch destroys its plans during exit, when the static runtime in NVIDIA's cuFFT may have shut
// down, and no free reaches the driver.
int cufftDestroy(int plan) { return plan == 0; }
