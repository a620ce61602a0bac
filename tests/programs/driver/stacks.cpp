// Stacks of known shape. This file is optimized and has no frame pointers.
#include "gpu.h"

[[gnu::always_inline]] static inline CUresult inlined_helper(CUdeviceptr* address) {
  return cuMemAlloc(address, MiB);  // Inside the inlined function.
}

namespace shapes {

[[gnu::noinline]] void build_mesh() {
  CUdeviceptr address = 0;
  CHECK(inlined_helper(&address));  // Calls the inlined function.
}

}  // namespace shapes

SCENARIO(inlined_frames) {
  use_device(0);
  shapes::build_mesh();
  note("done", 1);
}

[[gnu::noinline]] void descend(int levels) {
  if (levels == 0) {
    allocate(MiB);
  } else {
    descend(levels - 1);
  }
  note("level", levels);
}

SCENARIO(deep_stack) {
  use_device(0);
  descend(100);
}
