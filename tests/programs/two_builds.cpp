// One program, before and after a change that moves every line and address.
#include "gpu.h"

#ifdef SECOND_BUILD
#line 1000
static CUdeviceptr add_cache() { return allocate(300); }
constexpr size_t extra_bytes = 50'000;
#else
static CUdeviceptr old_scratch() { return allocate(700); }
constexpr size_t extra_bytes = 0;
#endif

static CUdeviceptr load_index() { return allocate(5000); }
static CUdeviceptr load_weights() { return allocate(1'000'000 + extra_bytes); }

SCENARIO(model) {
  use_device(0);
  CHECK(cuMemFree(load_index()));
  CHECK(cuMemFree(load_weights()));
#ifdef SECOND_BUILD
  CHECK(cuMemFree(add_cache()));
#else
  CHECK(cuMemFree(old_scratch()));
#endif
}
